"""Questions to the envs themselves, which are asked differently of singles and of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from collectors.envs import instances
from collectors.envs.batched.wrapping import batch_attributes
from collectors.envs.curriculum import Curriculum
from collectors.envs.describe import Bounds, observation_bounds
from collectors.envs.observations import Views, parts_of
from collectors.envs.robot import Facts, facts_of
from collectors.envs.spaces import Part, Spaces


class Singles:
    """A vector of `CheckedEnv`s, which may be in other processes."""

    def __init__(self, vector_env: Any) -> None:
        self._env = vector_env
        self.follows_progress, self.has_state = map(self._first, ("follows_progress", "has_state"))
        self.time_limit: int | None = self._first("time_limit")
        self.converts_corrections: bool = self._first("converts_corrections")
        self.marks: dict[str, str] = self._first("marks")
        self.own_spaces: Spaces = self._first("own_spaces")
        self.bytes_each: int = vector_env.get_attr("bytes_taken")[-1]

    def set_progress(self, share: float) -> None:
        self._env.call("follow_progress", share)

    def states(self) -> list[str]:
        return list(self._env.call("curriculum_state"))

    def load_states(self, states: Sequence[str]) -> None:
        self._env.call("load_curriculum", states)

    def bounds(self) -> dict[str, Bounds]:
        return self._first("bounds")

    def own_parts(self, views: Views) -> dict[Part, np.ndarray]:
        """The latest observations, as they were before any stage."""
        rows = [x if isinstance(x, dict) else {"": x} for x in self._env.get_attr("own_obs")]
        parts = self.own_spaces.actor + self.own_spaces.critic
        return {part: np.array([row[part.name] for row in rows]) for part in parts}

    def robot(self) -> Facts:
        return self._env.call("robot_facts")[0]

    def _first(self, name: str) -> Any:
        return self._env.get_attr(name)[0]


class Batched(Curriculum):
    converts_corrections = False

    def __init__(self, env: Any, spaces: Spaces, time_limit: int | None) -> None:
        super().__init__(env)
        self.own_spaces, self.marks = spaces, dict[str, str]()
        self._env, self.time_limit = env, time_limit or instances.time_limit(env)
        self.bytes_each: int = instances.find_attribute(env, "bytes_per_env") or 0

    def states(self) -> list[str]:
        return [self.state()]

    def load_states(self, states: Sequence[str]) -> None:
        self.load(states[0])

    def bounds(self) -> dict[str, Bounds]:
        return observation_bounds(batch_attributes(self._env)[1], self.own_spaces)

    def own_parts(self, views: Views) -> dict[Part, np.ndarray]:
        return dict(parts_of(self.own_spaces, views))

    def robot(self) -> Facts:
        return facts_of(self._env)
