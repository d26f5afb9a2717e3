"""Runs a policy without exploration."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.envs.episodes import CutEpisode, Episode, as_episodes, no_figures
from collectors.progress import Progress


@dataclass(frozen=True)
class EvaluationPlan:
    episodes: int
    max_steps: int
    seed: int
    progress: Progress | None = None  # of the run whose policy is played


class EvaluationRun:
    """Plays in rounds of one episode an env, so that short episodes are not counted more often.

    It is advanced a little at a time, so that its caller can attend to other things in between.
    """

    def __init__(self, envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> None:
        self._scope = envs.scope
        self._played: list[Episode] = []
        self._steps = self._play(envs, policy, plan)

    def advance(self, seconds: float) -> list[Episode] | None:
        """Take at least one step. Returns the episodes once all are played."""
        deadline = time.monotonic() + seconds
        with self._scope:
            for _ in self._steps:
                if time.monotonic() >= deadline:
                    return None
        return self._played

    def _play(self, envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> Iterator[None]:
        played = self._played
        if plan.progress:
            envs.set_progress(plan.progress)
        while len(played) < plan.episodes:
            envs.restart(plan.seed + len(played))
            wanted = np.arange(min(envs.count, plan.episodes - len(played)))
            playing, figures = np.arange(envs.count) < len(wanted), no_figures(envs.count)
            for _ in range(plan.max_steps):
                envs.observe()
                if endings := envs.step(policy(envs.actor_input())).endings:
                    first = playing[endings.envs]
                    figures[endings.envs[first]] = endings.figures[first]
                    playing[endings.envs] = False
                    if not playing.any():
                        break
                yield
            ended = as_episodes(figures[wanted])
            cut = as_episodes(envs.episodes_so_far(wanted), CutEpisode)
            played += [cut[env] if playing[env] else ended[env] for env in wanted]
            yield


def evaluate(envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> list[Episode]:
    return EvaluationRun(envs, policy, plan).advance(math.inf) or []
