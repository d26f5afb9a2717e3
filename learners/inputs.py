"""Raw observations to network inputs: flattening, one-hot codes, normalising and image shifts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from learners.interface import Observation, Part
from learners.numpy_policy import NORMALIZED_LIMIT


class Features(NamedTuple):
    vector: Tensor | None  # [batch, width]
    images: list[Tensor]  # each [batch, channels, height, width], in [-0.5, 0.5]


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
        scale = (self.squares / self.count + 1e-8).rsqrt()
        self.mean.copy_(self.exact_mean.float(), non_blocking=True)
        self.scale.copy_(scale.float(), non_blocking=True)

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) * self.scale).clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def get_extra_state(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.exact_mean, "squares": self.squares}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.exact_mean.copy_(state["mean"])
        self.squares.copy_(state["squares"])


class Inputs(nn.Module):
    """Turns the observations of one side, actor or critic, into features. Has nothing to learn."""

    def __init__(self, parts: Sequence[Part], normalize: bool) -> None:
        super().__init__()
        self.dense_parts = [part for part in parts if part.kind != "image"]
        self.image_parts = [part for part in parts if part.kind == "image"]
        self.width = sum(part.width for part in parts)
        self.normalizer = Normalizer(self.width) if normalize and self.width else None

    def forward(self, obs: Observation, shifts: Tensor | None = None) -> Features:
        vector = self._vector(obs) if self.dense_parts else None
        if self.normalizer is not None:
            vector = self.normalizer(vector)
        images = []
        for part in self.image_parts:
            image = _channels_first(_pick(obs, part), part)
            image = image if shifts is None else shifted(image, shifts)
            images.append(image.float() / 255.0 - 0.5)
        return Features(vector, images)

    def observe(self, obs: Observation) -> None:
        if self.normalizer is not None:
            self.normalizer.observe(self._vector(obs))

    def _vector(self, obs: Observation) -> Tensor:
        columns = []
        for part in self.dense_parts:
            values = _pick(obs, part)
            values = values.reshape(values.shape[0], -1)
            if part.kind == "vector":
                columns.append(values.float())
            for index, (first, count) in enumerate(part.categories):
                codes = torch.arange(first, first + count, device=values.device)
                columns.append((values[:, index, None].long() == codes).float())
        return columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)


def shifted(images: Tensor, shifts: Tensor) -> Tensor:
    """Move each image by its whole pixels, repeating the edge (Kostrikov et al. 2020).

    images is [batch, channels, height, width] and shifts [batch, 2].
    """
    height, width = images.shape[2:]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)
    images = images.gather(2, rows[:, None, :, None].expand_as(images))
    return images.gather(3, columns[:, None, None, :].expand_as(images))


def _pick(obs: Observation, part: Part) -> Tensor:
    return obs[part.name] if isinstance(obs, Mapping) else obs


def _channels_first(images: Tensor, part: Part) -> Tensor:
    if part.channels_last:
        images = images.movedim(-1, -3)
    # Stacked frames become further channels, and a grey image gets its one.
    return images.reshape(images.shape[0], -1, *images.shape[-2:])
