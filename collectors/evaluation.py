"""Runs a policy without exploration."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from collectors.collector import ActingPolicy, Report
from collectors.envs.adapter import Envs, Transitions
from collectors.envs.episodes import CutEpisode, Episode, as_episodes, no_figures
from collectors.envs.observations import Views, rows_of
from collectors.envs.spaces import Spaces
from collectors.progress import Progress


@dataclass(frozen=True)
class EvaluationPlan:
    episodes: int
    max_steps: int
    seed: int
    progress: Progress | None = None  # of the run whose policy is played
    gamma: float = 1.0


@dataclass
class Played:
    spaces: Spaces
    episodes: list[Episode] = field(default_factory=list)
    report: Report = field(default_factory=Report)  # the means of what the envs log
    starts: list[Views] = field(default_factory=list)  # a batch for each round
    # For each episode: its discounted return, and the sum of those discounts.
    discounted: list[list[float]] = field(default_factory=list)


class Discounting:
    """After a time limit, rewards are taken to go on as they lately were, as Q takes them to."""

    def __init__(self, count: int, gamma: float) -> None:
        self._gamma, self._weight = gamma, 1.0
        self._sums, self._lately = np.zeros((2, 2, count))
        self._goes_on = np.ones(count, bool)

    def add(self, step: Transitions, playing: np.ndarray) -> None:
        terms = np.array([step.rewards, np.ones(len(playing))]) * playing
        self._sums += self._weight * terms
        self._lately = np.where(playing, self._gamma * self._lately + terms, self._lately)
        self._goes_on &= ~(step.terminated & playing)
        self._weight *= self._gamma

    def totals(self) -> np.ndarray:
        """[envs, 2]."""
        rest = 1 / (1 - self._gamma) - self._sums[1] if self._gamma < 1 else 0.0
        return (self._sums + self._goes_on * rest * self._lately / self._lately[1]).T


class EvaluationRun:
    """Plays in rounds of one episode an env, so that short episodes are not counted more often.

    It is advanced a little at a time, so that its caller can attend to other things in between.
    """

    def __init__(self, envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> None:
        self._envs, self._policy, self._plan = envs, policy, plan
        self._played = Played(envs.spaces)
        self._steps = self._play()

    def advance(self, seconds: float) -> Played | None:
        """Take at least one step. Returns the result once all episodes are played."""
        deadline = time.monotonic() + seconds
        with self._envs.scope:
            for _ in self._steps:
                if time.monotonic() >= deadline:
                    return None
        return self._played

    def _play(self) -> Iterator[None]:
        envs, plan, episodes = self._envs, self._plan, self._played.episodes
        if plan.progress:
            envs.set_progress(plan.progress)
        while len(episodes) < plan.episodes:
            envs.restart(plan.seed + len(episodes))
            yield from self._round(np.arange(min(envs.count, plan.episodes - len(episodes))))

    def _round(self, wanted: np.ndarray) -> Iterator[None]:
        envs, played = self._envs, self._played
        playing, figures = np.arange(envs.count) < len(wanted), no_figures(envs.count)
        discounting = Discounting(envs.count, self._plan.gamma)
        played.starts.append(rows_of(envs.observe(), wanted))
        for _ in range(self._plan.max_steps):
            envs.observe()
            step = envs.step(self._policy(envs.actor_input()))
            discounting.add(step, playing)
            played.report.add_values(envs.logged_values(playing))
            if endings := step.endings:
                first = playing[endings.envs]
                figures[endings.envs[first]] = endings.figures[first]
                playing[endings.envs] = False
                if not playing.any():
                    break
            yield
        ended = as_episodes(figures[wanted])
        cut = as_episodes(envs.episodes_so_far(wanted), CutEpisode)
        played.episodes += [cut[env] if playing[env] else ended[env] for env in wanted]
        with np.errstate(invalid="ignore"):  # for the envs that did not play
            played.discounted += discounting.totals()[wanted].tolist()
        yield


def evaluate(envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> Played:
    played = EvaluationRun(envs, policy, plan).advance(math.inf)
    assert played is not None
    return played
