"""`env.action_chunk`: one decision is several actions, which are applied in turn.

Its row has their rewards discounted within the chunk, and the learner discounts by the chunk's
length. So Q is that of the same actions taken one by one.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from collectors.envs.infos import CUT_SHORT, STORED_REWARD
from collectors.envs.spaces import Spaces
from collectors.errors import UnusableEnvError
from collectors.stages.stage import Acting, Demonstration, Stage, StagedEnv, Use


@dataclass(frozen=True)
class ActionChunks(Stage):
    length: int
    gamma: float  # of one step
    any_frame_keys: Sequence[str] = ()
    key, info_keys = "env.action_chunk", (STORED_REWARD, CUT_SHORT)
    cannot_serve: ClassVar[dict[Use, str]] = {
        "batched env": "cannot serve a batched env, whose envs reset within a chunk; drop it",
        "hindsight": "sums rewards, which replay.hindsight cannot relabel; drop one",
        "corrections": "decides before a person can correct a step; drop it, or "
        "env.intervention_key",
    }

    @property
    def left_to_user(self) -> str:
        return f"the file gives {self.length} actions at a time; apply all of them in turn"

    def mark(self, inner: Spaces) -> str:
        return f"{self.length} actions, with algo.gamma={self.gamma:g} between them"

    def spaces(self, inner: Spaces) -> Spaces:
        choices = (inner.action_dim,) if inner.discrete else inner.choices
        return inner.with_unit_actions(len(inner.low) * self.length, choices * self.length)

    def around(self, env: Any) -> StagedEnv:
        if env.time_limit and env.time_limit < self.length:
            raise UnusableEnvError(
                f"env.action_chunk is {self.length}, but the env's time limit is "
                f"{env.time_limit}, so no chunk would be whole. Lower it"
            )
        return _ChunkedEnv(env, self)

    def around_policy(self, policy: Acting, inner: Spaces) -> Acting:
        return _ChunkedPolicy(policy, self, inner)

    def convert(self, episodes: Iterable[Demonstration], inner: Spaces) -> Iterable[Demonstration]:
        for episode in episodes:
            steps = len(episode.rewards)
            count = -(-steps // self.length) if episode.terminated else steps // self.length
            starts = np.arange(count + 1) * self.length
            actions = episode.actions[np.arange(starts[-1]).clip(max=steps - 1)]
            if inner.discrete:
                actions = 2 * actions / max(inner.action_dim - 1, 1) - 1
            rewards = [self.discounted(episode.rewards[one:][: self.length]) for one in starts[:-1]]
            if count:
                yield episode._replace(
                    observations=[episode.observations[one] for one in starts.clip(max=steps)],
                    actions=actions.reshape(count, -1),
                    rewards=np.array(rewards),
                    truncated=episode.truncated and starts[-1] == steps,
                )

    def discounted(self, rewards: Any) -> float:
        return float(np.dot(rewards, self.gamma ** np.arange(len(rewards))))

    def split(self, chunk: np.ndarray, inner: Spaces) -> np.ndarray:
        """Its actions, in the units of the env."""
        actions = np.reshape(chunk, (self.length, -1))
        if inner.discrete:
            actions = ((actions[:, 0] + 1) / 2 * (inner.action_dim - 1)).round()
        return inner.to_env_units(actions)


class _ChunkedEnv(StagedEnv):
    def __init__(self, env: Any, stage: ActionChunks) -> None:
        super().__init__(env, stage)
        self._stage = stage
        if fps := (env.metadata or {}).get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / stage.length}

    def step(self, action: Any) -> Any:
        stage = self._stage
        actions = stage.split(action, self.inner)
        obs, rewards, terminated, truncated, info = self.play(actions, stage.any_frame_keys)
        is_cut = len(rewards) < stage.length and not terminated
        info |= {STORED_REWARD: stage.discounted(rewards), CUT_SHORT: float(is_cut)}
        return obs, sum(rewards), terminated, truncated, info


class _ChunkedPolicy:
    def __init__(self, policy: Acting, stage: ActionChunks, inner: Spaces) -> None:
        self._policy, self._stage, self._inner = policy, stage, inner
        self._planned = deque[np.ndarray]()

    def __call__(self, obs: Any) -> np.ndarray:
        if not self._planned:
            self._planned.extend(self._stage.split(self._policy(obs), self._inner))
        return self._planned.popleft()

    def reset(self) -> None:
        self._planned.clear()
        self._policy.reset()
