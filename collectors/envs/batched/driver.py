"""Calls a vector env with arrays or with tensors, whichever it returns itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from collectors.envs import instances
from collectors.envs.batched.resets import PartialReset
from collectors.envs.batched.tensors import TensorLink, first_tensor
from collectors.envs.checks import FormError, as_flags, checked_call, unpacked
from collectors.envs.observations import ObservationReader
from collectors.envs.spaces import Spaces
from collectors.support.isolation import seed_global_generators
from collectors.support.tree import leaves, to_numpy


class Driver:
    """Actions are given as they are stored, and results come back on the host."""

    def __init__(
        self, env: Any, spaces: Spaces, count: int, info_keys: Sequence[str], flat: bool
    ) -> None:
        """`flat` says that the env takes each action as one array, whatever parts it has."""
        self._flat = flat
        self._env, self.spaces, self.count, self._info_keys = env, spaces, count, info_keys
        self._link: TensorLink | None = None
        self._obs: Any = None
        self._has_stepped = False

    @property
    def device(self) -> Any:
        """Before the first reset, it is what the env says of itself."""
        if self._obs is None:
            return instances.find_attribute(self._env, "device") or "cpu"
        return self._link.device if self._link else "cpu"

    def reset(self, **arguments: Any) -> Any:
        self._obs, _ = checked_call(self._env.reset, 2, **arguments)
        if self._link is None and (example := first_tensor(self._obs)) is not None:
            self._link = TensorLink(example, self.spaces, self.count, self._info_keys)
        return self._link.fetch_obs(self._obs) if self._link else self._obs

    def reset_some(self, way: PartialReset, mask: np.ndarray) -> Any:
        arguments = way(mask, self._link.tensor if self._link else np.asarray)
        obs, _ = unpacked(self._env.reset(**arguments), 2, "reset")
        return self._link.fetch_obs(obs) if self._link else obs

    def step(self, actions: Any) -> tuple[Any, ...]:
        """The actions, and then the step's five values."""
        link = self._link
        if link:
            scaled = link.env_actions(actions)
        else:
            scaled = self.spaces.to_env_units(actions := to_numpy(actions))
            scaled = scaled if self._flat else self.spaces.in_env_form(scaled)
        if self._has_stepped:
            result = unpacked(self._env.step(scaled), 5, "step")
        else:
            result, self._has_stepped = checked_call(self._env.step, 5, scaled), True
        self._obs = result[0]
        return link.fetch_step(actions, result) if link else (actions, *result)

    def actor_input(self) -> Any:
        """From the last step or full reset. None unless the env returns tensors."""
        return self._link.actor_input(self._obs) if self._link else None

    def trial(self, reader: ObservationReader) -> "_Trial":
        return _Trial(self, reader)


class _Trial:
    def __init__(self, driver: Driver, reader: ObservationReader) -> None:
        self._driver, self._reader, self.count = driver, reader, driver.count
        self._actions = driver.spaces.draw_uniformly(np.random.default_rng(0), self.count)

    def reset(self, seed: int) -> np.ndarray:
        seed_global_generators(seed)
        return self._numbers(self._driver.reset(seed=seed))

    def reset_some(self, way: PartialReset, mask: np.ndarray) -> np.ndarray:
        return self._numbers(self._driver.reset_some(way, mask))

    def step(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            _, obs, _, terminated, truncated, _ = self._driver.step(self._actions)
            ended = as_flags(terminated, (self.count,), "terminated")
            ended |= as_flags(truncated, (self.count,), "truncated")
        except FormError as error:
            raise error.at("the batched env", 1) from None
        return self._numbers(obs, "the batched env", 1), ended

    def _numbers(
        self, obs: Any, where: str = "the batched env, in a reset", step: int = 0
    ) -> np.ndarray:
        try:
            parts = [part.reshape(self.count, -1) for _, part in leaves(self._reader.read(obs))]
        except FormError as error:
            raise error.at(where, step) from None
        return np.nan_to_num(np.concatenate(parts, axis=1, dtype=np.float32), posinf=0, neginf=0)
