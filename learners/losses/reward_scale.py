"""Rescales rewards by their running size, so that Q-values stay near `TYPICAL_VALUE`.

A reward's worth is what it would add up to if it came in every step, or the reward itself where
it ends the episode. The statistics are kept by octave of worth, so outliers can be left out later.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learners.interface import Batch
from learners.losses.targets import bootstrap_mask

TYPICAL_VALUE = 10.0  # well above a new critic's outputs, and near enough to be reached soon
MAX_USUAL_WORTH = 1.5 * TYPICAL_VALUE  # dense rewards stay below it; sparse ones are held to it
MAX_REWARD = 10 * TYPICAL_VALUE  # only an outlier is scaled to more
MAX_HORIZON = 1000.0
OCTAVES = 128  # around 1; anything beyond goes to the outermost
# An outlier is about 100 times as large as all but a few rewards.
OUTLIER_OCTAVES, FEW, FEW_SHARE = 7, 10, 1e-4


class RewardNormalizer(nn.Module):
    scale: Tensor
    limit: Tensor

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("limit", torch.tensor(MAX_REWARD), persistent=False)
        self.horizon = 1 / max(1 - gamma, 1 / MAX_HORIZON)
        self.typical_reward = TYPICAL_VALUE * max(1 - gamma, 1 / MAX_HORIZON)
        self.count = 0
        # Over the rewards that are not 0: their count and squares, their worth w, and w log w.
        self.sums = np.zeros((4, OCTAVES))

    def observe(self, rows: Batch) -> None:
        rewards = rows["rewards"].double()
        self.count += len(rewards)
        if (paid := rewards.numpy() != 0).any() or self.sums.any():
            goes_on = bootstrap_mask(rows["dones"].numpy(), rows["truncated"].numpy())[paid]
            sizes = np.abs(rewards.numpy()[paid])
            self.sums += by_octave(sizes, sizes * np.where(goes_on, self.horizon, 1.0))
            self.scale.fill_(self._scale_for(self.sums))

    def _scale_for(self, sums: np.ndarray) -> float:
        squares, worth, weighted_logs = sums[1:, : _first_outlier(sums[0])].sum(1)
        by_size = self.typical_reward / math.sqrt(squares / self.count)
        # The mean that weights each reward by its worth, which rows that pay nothing cannot lower.
        usual_worth = math.exp(weighted_logs / worth)
        return min(by_size, MAX_USUAL_WORTH / usual_worth, torch.finfo().max)

    def forward(self, rewards: Tensor) -> Tensor:
        return (rewards * self.scale).clamp(-self.limit, self.limit)

    def get_extra_state(self) -> dict[str, Any]:
        return {"count": self.count, "sums": torch.tensor(self.sums)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.count, self.sums = state["count"], state["sums"].numpy().copy()


def by_octave(sizes: np.ndarray, worth: np.ndarray) -> np.ndarray:
    octaves = (np.frexp(worth)[1] + OCTAVES // 2).clip(0, OCTAVES - 1)
    terms = (None, np.square(sizes), worth, worth * np.log(worth))
    return np.stack([np.bincount(octaves, term, OCTAVES) for term in terms])


def _first_outlier(counts: np.ndarray) -> int:
    """The octave from which on rewards are left out."""
    at_or_above = counts[::-1].cumsum()[::-1]
    few = min(FEW + FEW_SHARE * at_or_above[0], at_or_above[0] - 1)
    return int(np.count_nonzero(at_or_above > few)) + OUTLIER_OCTAVES - 1
