"""Action repeat: several frames form one decision, in a live env and in recorded steps alike.

A decision has the sum of its frames' rewards and the last frame's results. An ending cuts it short.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs.describe import SpaceOptions
from collectors.envs.single.checked import CheckedEnv


class RepeatingEnv(CheckedEnv):
    """For `any_frame_keys`, the info has the highest value of any frame."""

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


def decisions(starts: np.ndarray, ends: np.ndarray, frames: int) -> tuple[np.ndarray, ...]:
    """Each decision's episode, first row and last row. An episode has the rows [start, end)."""
    counts = -((starts - ends) // frames)
    episodes = np.arange(len(counts)).repeat(counts)
    firsts = starts[episodes] + frames * (
        np.arange(len(episodes)) - (counts.cumsum() - counts)[episodes]
    )
    return episodes, firsts, np.minimum(firsts + frames, ends[episodes]) - 1


def summed(values: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Over each decision's rows."""
    total = values[firsts].astype(float)
    for frame in range(1, int((lasts - firsts).max(initial=0)) + 1):
        longer = np.flatnonzero(firsts + frame <= lasts)
        total[longer] += values[firsts[longer] + frame]
    return total
