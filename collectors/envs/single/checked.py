"""One env, cut down to what a run reads."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs import instances
from collectors.envs.checks import (
    FormError,
    as_array,
    as_flags,
    checked_call,
    info_entry,
    info_number,
    read_part,
    unpacked,
)
from collectors.envs.curriculum import Curriculum
from collectors.envs.describe import SpaceOptions, describe, observation_bounds
from collectors.envs.robot import Facts, facts_of
from collectors.envs.spaces import Spaces
from collectors.support.isolation import seed_global_generators

FLOATS = frozenset({float, np.float64, np.float32})
FLAGS = frozenset({bool, np.bool_})
FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def flat_spaces(spaces: Spaces) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Of observations, only the shapes and dtypes matter, which lay out shared memory."""
    boxes: dict[str, Any] = {
        part.name: gym.spaces.Box(0, 1, part.shape, np.dtype(part.dtype).type)
        for part in spaces.actor + spaces.critic
    }
    observations = boxes[""] if "" in boxes else gym.spaces.Dict(boxes)
    if spaces.discrete:
        return observations, gym.spaces.Discrete(spaces.action_dim, start=int(spaces.low[0]))
    low, high = spaces.to_env_units(spaces.stored_bounds)  # a trial's actions keep to these too
    return observations, gym.spaces.Box(np.asarray(low), np.asarray(high), dtype=low.dtype)


class CheckedEnv(gym.Wrapper):
    """Returns only what the run reads, in one form, so that nothing else can trouble a vector env.

    The observation is one array, or a flat dict of the parts by name. The info has plain floats.
    An action is one array.
    """

    converts_corrections = False  # a stage around it may

    def __init__(
        self, env: gym.Env, number: int, options: SpaceOptions, info_keys: Sequence[str]
    ) -> None:
        super().__init__(env)
        instances.claim(env, self)
        try:
            self.described = self.own_spaces = spaces = describe(
                env.observation_space, env.action_space, options
            )
        except BaseException:
            self.close()
            raise
        self.wrapper_names = instances.wrapper_names(env)
        self.time_limit = instances.time_limit(env)
        self._curriculum = curriculum = Curriculum(env)
        self.follows_progress, self.has_state = curriculum.follows_progress, curriculum.has_state
        self.marks: dict[str, str] = {}  # of the stages around it
        self.own_obs: Any = None  # the latest, before those stages
        self.bytes_taken = 0  # whoever builds it may know
        self.bounds = observation_bounds(env.observation_space, spaces)
        self._number, self._name, self._info_keys = number, f"env {number}", info_keys
        self._parts = list(dict.fromkeys(spaces.actor + spaces.critic))
        self.observation_space, self.action_space = flat_spaces(spaces)
        self._in_env_form = spaces.in_env_form if spaces.action_leaves else None
        first = self._parts[0]
        self._plain_shape = None if first.path else first.shape
        self._plain_dtypes = FLOAT_DTYPES if first.dtype == "float32" else (np.dtype(first.dtype),)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seed_global_generators(seed)
        try:
            if self._steps:
                obs, _ = unpacked(self.env.reset(seed=seed, options=options), 2, "reset")
            else:
                obs, _ = checked_call(self.env.reset, 2, seed=seed, options=options)
            self.own_obs = self._observation(obs)
            return self.own_obs, {}
        except FormError as error:
            raise error.at(f"{self._name}, in a reset", self._steps) from None

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._in_env_form:
            action = self._in_env_form(action)
        result = (
            self.env.step(action) if self._steps > 1 else checked_call(self.env.step, 5, action)
        )
        # The usual forms are recognised in line, since this runs for every step of every env.
        try:
            if type(result) is not tuple or len(result) != 5:
                result = unpacked(result, 5, "step")
            obs, reward, terminated, truncated, info = result
            if not (
                type(obs) is np.ndarray
                and obs.shape == self._plain_shape
                and obs.dtype in self._plain_dtypes
            ):
                obs = self._observation(obs)
            if type(reward) not in FLOATS:
                reward = float(
                    reward if type(reward) is int else as_array(reward, (), float, "reward")
                )
            if type(terminated) not in FLAGS or type(truncated) not in FLAGS:
                terminated = bool(as_flags(terminated, (), "terminated"))
                truncated = bool(as_flags(truncated, (), "truncated"))
        except FormError as error:
            raise error.at(self._name, self._steps) from None
        numbers = self._numbers(info) if type(info) is not dict or info else {}
        self.own_obs = obs
        return obs, reward, terminated, truncated, numbers

    def follow_progress(self, share: float) -> None:
        self._curriculum.set_progress(share)

    def curriculum_state(self) -> str:
        return self._curriculum.state()

    def load_curriculum(self, states: Sequence[str]) -> None:
        """A run may go on with more envs than it had."""
        self._curriculum.load(states[self._number % len(states)])

    def robot_facts(self) -> Facts:
        return facts_of(self.env)

    def close(self) -> None:
        instances.release(self.env)
        self.env.close()

    def _observation(self, obs: Any) -> Any:
        arrays = {part.name: read_part(obs, part) for part in self._parts}
        return arrays.get("", arrays)

    def _numbers(self, info: Any) -> dict[str, float]:
        numbers = {}
        for key in self._info_keys:
            plain = type(info) is dict and "." not in key
            if (value := info.get(key) if plain else info_entry(info, key)[0]) is not None:
                numbers[key] = info_number(value)
        return numbers
