"""Raw observations to network inputs: flattening, one-hot codes, normalising and image shifts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from learners.interface import Observation, Part
from learners.networks.normalizers import Normalizer, SparseNormalizer
from learners.settings import Settings


class Features(NamedTuple):
    vector: Tensor | None  # [batch, width]
    images: list[Tensor]  # each [batch, channels, height, width], in [-0.5, 0.5] or standardised

    def detach(self) -> "Features":
        vector = None if self.vector is None else self.vector.detach()
        return Features(vector, [image.detach() for image in self.images])


class Inputs(nn.Module):
    """Turns the observations of one side, actor or critic, into features. Has nothing to learn."""

    def __init__(self, parts: Sequence[Part], settings: Settings) -> None:
        super().__init__()
        self.dense_parts = [part for part in parts if part.kind != "image"]
        self.image_parts = [part for part in parts if part.kind == "image"]
        # For the encoders. bf16 tells all values of a byte apart, but not those of a depth.
        self.bf16 = settings.bf16 and not any(part.standardized for part in self.image_parts)
        self.width = sum(part.width for part in parts)
        kind = SparseNormalizer if settings.damp_sparse_obs else Normalizer
        self.normalizer = kind(self.width) if settings.normalize_obs and self.width else None
        # By an image's index. Depth has no usual range, so each channel is standardised.
        self.image_normalizers = nn.ModuleDict(
            {
                str(index): Normalizer(image_shape(part)[0])
                for index, part in enumerate(self.image_parts)
                if part.standardized or settings.normalize_images
            }
        )

    def forward(self, obs: Observation, shifts: Tensor | None = None) -> Features:
        vector = self._vector(obs) if self.dense_parts else None
        if self.normalizer is not None:
            vector = self.normalizer(vector)
        images = []
        for index, part in enumerate(self.image_parts):
            image = _by_pixel(_pick(obs, part), part)
            image = (image if shifts is None else random_shift(image, shifts)).flatten(3).float()
            if str(index) in self.image_normalizers:
                image = self.image_normalizers[str(index)](image)
            else:
                image = image / 255.0 - 0.5
            # The channels stay last in memory, where convolutions are several times as fast.
            images.append(image.movedim(-1, 1))
        return Features(vector, images)

    @property
    def is_encoded(self) -> bool:
        """Whether it has layers of its own, and so no NumPy form."""
        return any(True for _ in self.parameters())

    def for_sides(self, own: Features, critics: Features) -> tuple[Features, Features]:
        """From the actor's inputs and the critics', what each network gets."""
        return own, critics

    def observe(self, obs: Observation) -> None:
        if self.normalizer is not None:
            self.normalizer.observe(self._vector(obs))
        for index, normalizer in self.image_normalizers.items():
            assert isinstance(normalizer, Normalizer)
            part = self.image_parts[int(index)]
            normalizer.observe(_by_pixel(_pick(obs, part), part).flatten(3).flatten(0, 2))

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


def image_shape(part: Part) -> tuple[int, int, int]:
    """Channels, height and width, as an encoder gets them."""
    height, width = part.shape[-3:-1] if part.channels_last else part.shape[-2:]
    return math.prod(part.shape) // (height * width), height, width


def random_shift(images: Tensor, shifts: Tensor) -> Tensor:
    """Move each image by its whole pixels, repeating the edge (Kostrikov et al. 2020).

    images is [batch, height, width, ...] and shifts [batch, 2].
    """
    _, height, width = images.shape[:3]
    batch, rows, columns = (torch.arange(size, device=images.device) for size in images.shape[:3])
    rows = (rows + shifts[:, :1]).clamp(0, height - 1) + batch[:, None] * height
    columns = (columns + shifts[:, 1:]).clamp(0, width - 1)
    pixels = rows[:, :, None] * width + columns[:, None, :]
    # Whole pixels are copied, which is three times as fast as indexing each channel.
    return images.flatten(0, 2).index_select(0, pixels.flatten()).view(images.shape)


def _pick(obs: Observation, part: Part) -> Tensor:
    return obs[part.name] if isinstance(obs, Mapping) else obs


def _by_pixel(images: Tensor, part: Part) -> Tensor:
    """A view [batch, height, width, ...]. The rest are stacked frames and their channels."""
    return (images if part.channels_last else images[..., None]).movedim((-3, -2), (1, 2))
