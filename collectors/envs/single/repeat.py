"""Holds each action for several frames of an env."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs.describe import SpaceOptions
from collectors.envs.single.checked import CheckedEnv


class RepeatingEnv(CheckedEnv):
    """A step has the frames' sum of rewards and the last frame's results. An ending cuts it short.

    For `any_frame_keys`, the info has the highest value of any frame.
    """

    def __init__(
        self,
        env: gym.Env,
        number: int,
        options: SpaceOptions,
        info_keys: Sequence[str],
        frames: int,
        any_frame_keys: Sequence[str],
    ) -> None:
        super().__init__(env, number, options, info_keys)
        self._frames, self._any_frame_keys = frames, any_frame_keys
        if fps := (env.metadata or {}).get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / frames}

    def step(self, action: Any) -> Any:
        total, highest = 0.0, dict[str, float]()
        for _ in range(self._frames):
            # A copy, since an env may change its action in place.
            obs, reward, terminated, truncated, info = super().step(copy.copy(action))
            total += float(reward)
            for key in info.keys() & self._any_frame_keys:
                highest[key] = float(np.fmax(info[key], highest.get(key, math.nan)))
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info | highest
