"""Steps envs with a policy, a chunk at a time, as far as the pacer allows."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from collectors.chunk import Chunk, Piece
from collectors.envs.adapter import Endings, Envs
from collectors.envs.episodes import no_figures
from collectors.envs.infos import finite_sum
from collectors.exploration import Exploration
from collectors.progress import Progress

EPISODE_WINDOW = 100  # as in Stable-Baselines3
STATE_SHARE = 0.02  # of a collector's time, at most, goes to reading its envs' states


class ActingPolicy(Protocol):
    def load(self, weights: np.ndarray) -> None: ...
    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> Any:
        """Actions as they are stored: an array, or a tensor if it runs on another device."""


class WeightSource(Protocol):
    def newer_than(self, version: int) -> tuple[int, int, np.ndarray] | None: ...


class Sink(Protocol):
    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        """Store the rows. Without `wait`, it may decline while the store is busy."""

    def end_episodes(self, env_ids: np.ndarray) -> None:
        """Their last stored rows bootstrap."""


class Claim(NamedTuple):
    vector_steps: int  # 0 if the collector must wait
    first_step: int
    random: bool  # part of the warm-up


class Pacer(Protocol):
    def claim(self, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim: ...
    def release(self, unstored: int) -> None:
        """Say that all but so many of the steps claimed are now stored, or will not be taken."""


@dataclass
class Report:
    """What happened since the last report."""

    episodes: int = 0
    latest: np.ndarray = field(default_factory=lambda: no_figures(0))  # those episodes' figures
    not_finite: int = 0  # the terminations among them that had such values
    means: dict[str, tuple[float, int]] = field(default_factory=dict)  # a sum and a count, by tag
    waited: float = 0.0
    warnings: list[str] = field(default_factory=list)
    env_states: list[str] = field(default_factory=list)

    def add_endings(self, endings: Endings) -> None:
        self.episodes += len(endings.envs)
        self.latest = np.concatenate([self.latest, endings.figures])[-EPISODE_WINDOW:]
        self.not_finite += endings.not_finite

    def add_values(self, logged: Iterable[tuple[str, Any]]) -> None:
        for tag, values in logged:
            total, count = finite_sum(values)
            if count:
                self.add_to_mean(tag, total, count)

    def add_to_mean(self, tag: str, total: float, count: int) -> None:
        before = self.means.get(tag, (0.0, 0))
        self.means[tag] = (before[0] + total, before[1] + count)


@dataclass(frozen=True)
class CollectorOptions:
    rollout_len: int
    progress: Callable[[int], Progress]  # by env step
    noise_hold: float = 1.0
    whole_episodes: bool = False  # never wait inside an episode
    never_waits: bool = False  # not between episodes either; its rows wait for the store
    on_device: bool = False  # the policy takes a simulator's tensors where they are
    noise_factor: Callable[[int], float] | None = None  # by env step


class Collector:
    def __init__(
        self,
        envs: Envs,
        policy: ActingPolicy,
        weights: WeightSource,
        sink: Sink,
        pacer: Pacer,
        options: CollectorOptions,
        seed: int,
        env_states: Sequence[str] = (),
    ) -> None:
        if env_states and envs.members.has_state:
            with envs.scope:
                envs.members.load_states(env_states)
        self._states_due = 0.0
        self.envs, self.policy, self.report = envs, policy, Report()
        self._weights, self._sink, self._pacer, self._options = weights, sink, pacer, options
        self._exploration = Exploration(envs.spaces, envs.count, options.noise_hold, seed)
        self._weights_step = 0
        self._unstored: deque[Piece] = deque()
        self.restart()

    def restart(self) -> None:
        """Begin new episodes, as after an evaluation that borrowed the envs and the policy."""
        self._version = 0
        # Drawn, because vector envs count up from their seed and neighbours would overlap.
        self.envs.restart(int(self._exploration.generator.integers(2**31 - self.envs.count)))

    def cut_episodes(self) -> None:
        """Before the envs are lent. The rows so far still bootstrap."""
        self.flush()
        self._sink.end_episodes(np.arange(self.envs.count))

    @property
    def may_wait(self) -> bool:
        return not (self._options.whole_episodes and self.envs.inside_episode)

    def collect(self, cut_short: Callable[[], bool]) -> bool:
        """Take and store one chunk. False if the pacer allows no step."""
        claim = self._pacer.claim(self.envs.count, self._options.rollout_len, not self.may_wait)
        if claim.vector_steps:
            self._refresh_weights()
            if self._options.noise_factor and not claim.random:
                self._exploration.factor = self._options.noise_factor(claim.first_step)
                self.report.add_to_mean("rollout/noise_factor", self._exploration.factor, 1)
            with self.envs.scope:
                self.envs.set_progress(self._options.progress(claim.first_step))
                self._unstored += self._roll(claim, cut_short)
            if not claim.random:
                lag = max(claim.first_step - self._weights_step, 0)
                self.report.add_to_mean("pacing/policy_lag", lag, 1)
        self.flush(wait=(self.may_wait and not self._options.never_waits) or not claim.vector_steps)
        return claim.vector_steps > 0

    def take_report(self, last: bool = False) -> Report:
        report, self.report = self.report, Report()
        if self.envs.members.has_state and (
            (start := time.monotonic()) >= self._states_due or last
        ):
            with self.envs.scope:
                report.env_states = self.envs.members.states()
            self._states_due = start + (time.monotonic() - start) / STATE_SHARE
        return report

    def _refresh_weights(self) -> None:
        if news := self._weights.newer_than(self._version):
            self._version, self._weights_step, weights = news
            self.policy.load(weights)

    def act(self, obs: Any, random: bool) -> Any:
        if random:
            return self._exploration.random_actions()
        return self.policy(obs, self._exploration.noise())

    def flush(self, wait: bool = True) -> None:
        while self._unstored:
            piece = self._unstored[0]
            if piece.size and not self._sink.add(piece.rows(), wait):
                break
            if len(self._unstored.popleft().cut):
                self._sink.end_episodes(piece.cut)
        self._pacer.release(sum(piece.size for piece in self._unstored))

    def _roll(self, claim: Claim, cut_short: Callable[[], bool]) -> list[Piece]:
        envs, chunk = self.envs, Chunk(self.envs.count)
        for _ in range(claim.vector_steps):
            views = envs.observe()
            step = envs.step(self.act(envs.actor_input(self._options.on_device), claim.random))
            chunk.append(views, step)
            if step.endings:
                self.report.add_endings(step.endings)
            self.report.add_values(envs.logged_values())
            if chunk.is_closed or cut_short() or (step.endings and self._options.whole_episodes):
                break
        self.report.warnings += envs.take_warnings()
        return chunk.pieces()
