"""The random numbers of updates. They follow from the seed and an update's number alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from learners.interface import Batch

# SplitMix64 (Steele et al. 2014), with its constants as signed integers.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
UNIFORM_BITS = 23  # so that each value is exact in float32, and none is 0 or 1


@dataclass(frozen=True)
class Noise:
    """`noise` is standard normal, and `shifts`, if there is a limit, are whole pixels.

    `members`, if any are drawn, are different indices of critics.
    """

    seed: int
    draws: int
    action_dim: int
    shift_limit: int
    device: torch.device
    critics: int = 0
    drawn_critics: int = 0

    def draw(self, first: int, count: int, rows: int) -> dict[str, Tensor]:
        """For so many updates from the number `first` on, stacked."""
        if self.device.type != "cpu":
            return self.hashed(torch.arange(first, first + count, device=self.device), rows)
        limit, generator = self.shift_limit, torch.Generator()
        noise = torch.empty(count, self.draws, rows, self.action_dim)
        shifts = torch.empty(count, 2, rows, 2, dtype=torch.int64)
        members = torch.empty(count, self.drawn_critics, dtype=torch.int64)
        for index, normals in enumerate(noise.unbind()):
            normals.normal_(generator=generator.manual_seed(self.seed + first + index))
            if limit:
                shifts[index].random_(-limit, limit + 1, generator=generator)
            if self.drawn_critics:
                order = torch.randperm(self.critics, generator=generator)
                members[index] = order[: self.drawn_critics]
        drawn = {"noise": noise, "shifts": shifts} if limit else {"noise": noise}
        return drawn | {"members": members} if self.drawn_critics else drawn

    def hashed(self, numbers: Tensor, rows: int) -> dict[str, Tensor]:
        """For the updates with these numbers. With no generator, a CUDA graph can hold it."""
        limit, shape = self.shift_limit, (self.draws, rows, self.action_dim)
        counts = [math.prod(shape), 4 * rows * bool(limit), self.critics * bool(self.drawn_critics)]
        places = torch.arange(sum(counts), device=self.device)
        states = _mix((numbers + self.seed) * INCREMENT)[:, None] + places * INCREMENT
        normals, shifts, ranks = _shift_right(_mix(states), 64 - UNIFORM_BITS).split(counts, dim=1)
        uniform = (normals + 0.5) / 2**UNIFORM_BITS
        drawn = {"noise": (math.sqrt(2) * torch.erfinv(2 * uniform - 1)).view(len(numbers), *shape)}
        if limit:
            drawn["shifts"] = (shifts % (2 * limit + 1) - limit).view(-1, 2, rows, 2)
        if self.drawn_critics:
            drawn["members"] = ranks.argsort(dim=1)[:, : self.drawn_critics]
        return drawn


def with_rows(batch: Batch, change: Callable[[Batch], Batch]) -> Batch:
    """`change` gets the rows alone. Any that it adds take the others' random numbers in turn."""
    drawn = {name: batch[name] for name in ("noise", "shifts", "members") if name in batch}
    rows = change({name: column for name, column in batch.items() if name not in drawn})
    if (count := len(rows["rewards"])) != (before := len(batch["rewards"])):
        for name in drawn.keys() - {"members"}:
            drawn[name] = drawn[name].repeat(1, -(-count // before), 1)[:, :count]
    return {**rows, **drawn}


def _mix(x: Tensor) -> Tensor:
    for shift, factor in ROUNDS:
        x = (x ^ _shift_right(x, shift)) * factor
    return x ^ _shift_right(x, 31)


def _shift_right(x: Tensor, bits: int) -> Tensor:
    """Torch's own shift keeps the sign."""
    return (x >> bits) & (2 ** (64 - bits) - 1)
