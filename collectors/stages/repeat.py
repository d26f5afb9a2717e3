"""Action repeat: several frames form one decision, in a live env and in recorded steps alike.

A decision has the sum of its frames' rewards and the last frame's results. An ending cuts it short.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar

import numpy as np

from collectors.stages.stage import Stage, StagedEnv, Use


@dataclass(frozen=True)
class ActionRepeat(Stage):
    frames: int
    any_frame_keys: Sequence[str] = ()  # for these, the info has the highest value of any frame
    key = "env.action_repeat"
    cannot_serve: ClassVar[dict[Use, str]] = {
        "batched env": "cannot serve a batched env, whose envs reset between frames; set its own "
        "frame skip or decimation in env.kwargs",
        "hindsight": "sums rewards, which replay.hindsight cannot relabel; drop one",
        "corrections": "stores one action for frames that may each be corrected; drop it, or "
        "env.intervention_key",
    }

    @property
    def left_to_user(self) -> str:
        return f"as in training, hold each action for {self.frames} frames"

    def around(self, env: Any) -> StagedEnv:
        return RepeatingEnv(env, self)


class RepeatingEnv(StagedEnv):
    def __init__(self, env: Any, stage: ActionRepeat) -> None:
        super().__init__(env, stage)
        self._frames, self._any_frame_keys = stage.frames, stage.any_frame_keys
        if fps := (env.metadata or {}).get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / stage.frames}

    def step(self, action: Any) -> Any:
        obs, rewards, *rest = self.play(repeat(action, self._frames), self._any_frame_keys)
        return obs, sum(rewards), *rest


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
