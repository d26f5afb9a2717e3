"""Action repeat: several frames form one decision, in a live env and in recorded steps alike.

A decision has the sum of its frames' rewards and the last frame's results. An ending cuts it short.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.stages.stage import StagedEnv, Use


@dataclass(frozen=True)
class ActionRepeat:
    frames: int
    any_frame_keys: Sequence[str] = ()  # for these, the info has the highest value of any frame
    key = "env.action_repeat"

    @property
    def cannot_serve(self) -> dict[Use, str]:
        return {
            "batched env": "cannot serve a batched env, whose envs reset between frames; set its "
            "own frame skip or decimation in env.kwargs",
            "hindsight": "sums rewards, which replay.hindsight cannot relabel; drop one",
            "corrections": "stores one action for frames that may each be corrected; drop it, or "
            "env.intervention_key",
        }

    @property
    def left_to_user(self) -> str:
        return f"as in training, hold each action for {self.frames} frames"

    def around(self, env: gym.Env) -> StagedEnv:
        return RepeatingEnv(env, self)


class RepeatingEnv(StagedEnv):
    def __init__(self, env: gym.Env, stage: ActionRepeat) -> None:
        super().__init__(env)
        self._frames, self._any_frame_keys = stage.frames, stage.any_frame_keys
        if fps := (env.metadata or {}).get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / stage.frames}

    def step(self, action: Any) -> Any:
        total, highest = 0.0, dict[str, float]()
        for _ in range(self._frames):
            # A copy, since an env may change its action in place.
            obs, reward, terminated, truncated, info = self.env.step(copy.copy(action))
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
