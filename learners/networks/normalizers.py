"""Running statistics of observations. The replay holds them raw."""

from typing import Any

import torch
from torch import Tensor, nn

from learners.interface import NORMALIZED_LIMIT

# A spread below these is float32's rounding, or what a simulator leaves of an exact zero.
ROUNDING, RESIDUE = 2.5e-7, 1e-12


class Normalizer(nn.Module):
    """Running mean and spread. Both are weights of the policy, and travel with it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        # The sums stay on the host, since not every device has float64.
        self.count = 0
        self.exact_mean = torch.zeros(width, dtype=torch.float64)
        self.squares = torch.zeros(width, dtype=torch.float64)

    def observe(self, rows: Tensor) -> None:
        """Merge rows on the host into the statistics (Chan et al. 1979)."""
        variance, mean = torch.var_mean(rows.double(), dim=0, correction=0)
        shift = mean - self.exact_mean
        share = len(rows) / (self.count + len(rows))
        self.squares += len(rows) * variance + shift.square() * self.count * share
        self.exact_mean += shift * share
        self.count += len(rows)
        # CUDA stages ordinary memory before it returns. MPS may read it after it has been freed.
        self.mean.copy_(self.exact_mean.float(), non_blocking=self.mean.is_cuda)
        self.scale.copy_(self._scale().float(), non_blocking=self.mean.is_cuda)

    def _scale(self) -> Tensor:
        """An input that has been constant is ignored, since nothing was learnt about it."""
        spread = (self.squares / self.count).sqrt()
        return torch.where(spread > ROUNDING * self.exact_mean.abs() + RESIDUE, 1 / spread, 0.0)

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) * self.scale).clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def get_extra_state(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.exact_mean, "squares": self.squares}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.exact_mean.copy_(state["mean"])
        self.squares.copy_(state["squares"])


class SparseNormalizer(Normalizer):
    """Also scales each input by the share of rows in which it is not zero.

    Standardising alone turns a mostly silent input, such as a contact force, into loud noise.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.active = torch.zeros(width, dtype=torch.int64)

    def observe(self, rows: Tensor) -> None:
        self.active += rows.count_nonzero(0)
        super().observe(rows)

    def _scale(self) -> Tensor:
        return super()._scale() * self.active / self.count

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"active": self.active}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.active.copy_(state["active"])
