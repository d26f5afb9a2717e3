"""Steps envs with a policy, a chunk at a time, as far as the pacer allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from collectors.envs.adapter import Envs, Episode
from collectors.envs.spaces import stored_structure
from collectors.exploration import Exploration
from collectors.rollout import RolloutBuffer
from collectors.support.tree import map_leaves

# The rollout's names for what the replay's `add` takes.
SINK_NAMES = {"action": "actions", "reward": "rewards", "done": "dones", "truncated": "truncated"}
SINK_NAMES |= {name: name for name in ("obs", "next_obs", "critic", "next_critic")}


class ActingPolicy(Protocol):
    def load(self, weights: np.ndarray) -> None: ...
    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> np.ndarray: ...


class WeightSource(Protocol):
    def newer_than(self, version: int) -> tuple[int, int, np.ndarray] | None: ...


class Sink(Protocol):
    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        """Store the rows. Without `wait`, it may decline while the store is busy."""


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

    episodes: list[Episode] = field(default_factory=list)
    means: dict[str, tuple[float, int]] = field(default_factory=dict)  # a sum and a count, by tag
    waited: float = 0.0

    def add_to_mean(self, tag: str, total: float, count: int) -> None:
        before = self.means.get(tag, (0.0, 0))
        self.means[tag] = (before[0] + total, before[1] + count)


@dataclass(frozen=True)
class CollectorOptions:
    rollout_len: int
    noise_hold: float = 1.0
    info_keys: Sequence[str] = ()
    whole_episodes: bool = False  # never wait inside an episode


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
    ) -> None:
        self.envs, self.policy, self.report = envs, policy, Report()
        self._weights, self._sink, self._pacer, self._options = weights, sink, pacer, options
        self._exploration = Exploration(envs.spaces, envs.count, options.noise_hold, seed)
        self._chunk = RolloutBuffer(
            envs.count,
            options.rollout_len,
            stored_structure(envs.spaces.actor),
            envs.spaces.stored_action,
            device=None,
            critic_dim=stored_structure(envs.spaces.critic),
        )
        self._weights_step = 0
        self._unstored: list[dict[str, Any]] = []
        self.restart()

    def restart(self) -> None:
        """Begin new episodes, as after an evaluation that borrowed the envs and the policy."""
        self._version = 0
        # Drawn, because vector envs count up from their seed and neighbours would overlap.
        self.envs.restart(int(self._exploration.generator.integers(2**31 - self.envs.count)))

    @property
    def may_wait(self) -> bool:
        return not (self._options.whole_episodes and self.envs.inside_episode)

    def collect(self, cut_short: Callable[[], bool]) -> bool:
        """Take and store one chunk. False if the pacer allows no step."""
        claim = self._pacer.claim(self.envs.count, self._options.rollout_len, not self.may_wait)
        if claim.vector_steps:
            self._refresh_weights()
            with self.envs.scope:
                self._unstored.append(self._roll(claim, cut_short))
            if not claim.random:
                lag = max(claim.first_step - self._weights_step, 0)
                self.report.add_to_mean("pacing/policy_lag", lag, 1)
        self.flush(wait=self.may_wait or not claim.vector_steps)
        return claim.vector_steps > 0

    def _refresh_weights(self) -> None:
        if news := self._weights.newer_than(self._version):
            self._version, self._weights_step, weights = news
            self.policy.load(weights)

    def act(self, obs: Any, random: bool) -> np.ndarray:
        if random:
            return self._exploration.random_actions()
        return self.policy(obs, self._exploration.noise())

    def flush(self, wait: bool = True) -> None:
        while self._unstored and self._sink.add(self._unstored[0], wait):
            del self._unstored[0]
        self._pacer.release(sum(len(rows["rewards"]) for rows in self._unstored))

    def _roll(self, claim: Claim, cut_short: Callable[[], bool]) -> dict[str, Any]:
        envs, rollout = self.envs, self._chunk.start_rollout()
        valid = np.ones((envs.count, claim.vector_steps), bool)
        for slot in range(claim.vector_steps):
            views = envs.observe()
            actions = self.act(views["obs"], claim.random)
            step = envs.step(actions)
            _write(rollout, "", slot, views)
            rollout["action"][:, slot] = actions
            rollout["reward"][:, slot] = step.rewards
            rollout["terminated"][:, slot] = step.terminated
            rollout["truncated"][:, slot] = step.truncated
            if step.valid is not None:
                valid[:, slot] = step.valid
            if step.episodes:
                _write(rollout, "final_", slot, step.next_views)
                self.report.episodes += step.episodes.values()
            self._note_info()
            if cut_short() or (step.episodes and self._options.whole_episodes):
                break
        steps = slot + 1
        _write(rollout, "", steps, step.next_views)
        np.logical_or(rollout["terminated"], rollout["truncated"], out=rollout["done"])
        self._chunk.add(rollout, steps=steps)
        transitions = self._chunk.get(flatten=True)
        rows = {new: transitions[old] for old, new in SINK_NAMES.items() if old in transitions}
        rows["env_ids"] = np.arange(envs.count).repeat(steps)
        keep = valid[:, :steps].ravel()
        return rows if keep.all() else map_leaves(lambda column: column[keep], rows)

    def _note_info(self) -> None:
        for key in self._options.info_keys:
            values = self.envs.info_values(key)
            if len(values := values[np.isfinite(values)]):
                self.report.add_to_mean(f"info/{key}", float(values.sum()), len(values))


def _write(rollout: dict[str, Any], prefix: str, slot: int, views: dict[str, Any]) -> None:
    for name, view in views.items():
        storage = rollout[prefix + name]
        if isinstance(view, dict):
            for key, values in view.items():
                storage[key][:, slot] = values
        else:
            storage[:, slot] = view
