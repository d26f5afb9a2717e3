"""The return, length and success of each env's episode."""

import math
from typing import NamedTuple

import numpy as np


class Episode(NamedTuple):
    total_reward: float
    length: int
    success: float | None
    helped: bool = False  # a person acted in it


class CutEpisode(Episode):
    """One that had not ended when its figures were taken."""


def no_figures(count: int) -> np.ndarray:
    return np.zeros((count, len(Episode._fields)))


def as_episodes(figures: np.ndarray, kind: type[Episode] = Episode) -> list[Episode]:
    """From rows of `EpisodeTally.figures`."""
    return [
        kind(total_reward, int(length), None if math.isnan(success) else success, bool(helped))
        for total_reward, length, success, helped in figures.tolist()
    ]


class EpisodeTally:
    def __init__(self, count: int) -> None:
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self.successes = np.full(count, np.nan)  # NaN where the env has told of none
        self.helped = np.zeros(count, bool)

    def figures(self, envs: np.ndarray) -> np.ndarray:
        """A row for each of the envs, with the fields of `Episode`."""
        return np.array(
            [one[envs] for one in (self.returns, self.lengths, self.successes, self.helped)]
        ).T

    def begin(self, envs: slice | np.ndarray) -> None:
        self.returns[envs] = self.lengths[envs] = self.helped[envs] = 0
        self.successes[envs] = np.nan
