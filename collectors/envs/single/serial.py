"""A row of envs in this process."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from collectors.envs.single.checked import CheckedEnv


class SerialEnvs:
    """Steps `CheckedEnv`s in turn, as a Gymnasium vector env whose autoreset is disabled."""

    def __init__(self, makers: Sequence[Callable[[], CheckedEnv]]) -> None:
        self.envs: list[CheckedEnv] = []
        try:
            for make in makers:
                self.envs.append(make())
        except BaseException:
            self.close()
            raise
        self.num_envs = len(self.envs)
        self.metadata = {**(self.envs[0].metadata or {}), "autoreset_mode": "disabled"}
        self._obs: Sequence[Any] = [None] * self.num_envs

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._obs = obs = list(self._obs)
        chosen = np.flatnonzero(options["reset_mask"]).tolist() if options else range(self.num_envs)
        for index in chosen:
            obs[index], _ = self.envs[index].reset(seed=None if seed is None else seed + index)
        return self._stacked(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        results = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        self._obs, rewards, terminated, truncated, infos = zip(*results, strict=True)
        keys = set().union(*infos)
        info = {key: np.array([one.get(key, math.nan) for one in infos]) for key in keys}
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return self._stacked(), np.array(rewards, float), *flags, info

    def get_attr(self, name: str) -> list[Any]:
        return [getattr(env, name) for env in self.envs]

    def call(self, name: str, *arguments: Any) -> list[Any]:
        return [getattr(env, name)(*arguments) for env in self.envs]

    def render(self) -> Any:
        return [self.envs[0].render()]

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # all of them, though one may raise
            for env in self.envs:
                stack.callback(env.close)

    def _stacked(self) -> Any:
        if isinstance(self._obs[0], dict):
            return {name: np.array([obs[name] for obs in self._obs]) for name in self._obs[0]}
        return np.array(self._obs)
