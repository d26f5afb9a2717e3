"""A value that changes over a run. This module must not import torch, since collectors load it."""

import math
from typing import Literal, NamedTuple, TypeAlias

Curve: TypeAlias = Literal["constant", "linear", "cosine"]


class Decay(NamedTuple):
    """It depends on nothing but the progress, so a resumed run needs no state for it."""

    curve: Curve
    first: float
    final: float

    def at(self, progress: float) -> float:
        """`progress` is the share of `train.total_steps` that is done."""
        if self.curve == "constant":
            return self.first
        left = 1 - min(progress, 1.0)
        if self.curve == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        return self.final + left * (self.first - self.final)
