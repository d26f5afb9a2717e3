"""From an observation's prepared parts to the columns that a trunk takes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from learners.interface import Part
from learners.networks.inputs import Features, Inputs
from learners.networks.users_modules import TRIAL_ROWS, build_module, output_width
from learners.settings import Settings, users_modules

IMAGE_FEATURES = 50  # as in DrQ (Kostrikov et al. 2020)
IMAGE_CHANNELS = 32


class ImageEncoders(nn.ModuleList):
    """One for each image. The vector passes as it is."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(image_encoder(part) for part in inputs.image_parts)
        self.width = inputs.width + IMAGE_FEATURES * len(self)

    def forward(self, features: Features) -> list[Tensor]:
        images = [encode(x) for encode, x in zip(self, features.images, strict=True)]
        return images if features.vector is None else [features.vector, *images]


class UsersEncoder(nn.ModuleList):
    """One module of the user's, which gets all parts: as a tensor, or as a dict by name."""

    def __init__(self, inputs: Inputs, name: str) -> None:
        super().__init__()
        self.dense_shapes = {
            part.name: part.shape or (1,) if part.kind == "vector" else (part.width,)
            for part in inputs.dense_parts
        }
        self.shapes = self.dense_shapes | {one.name: image_shape(one) for one in inputs.image_parts}
        self.append(build_module("algo.encoder", name, self._each(lambda _, shape: shape)))
        example = self._each(lambda _, shape: torch.zeros(TRIAL_ROWS, *shape))
        self.width = output_width("algo.encoder", self[0], example)

    def forward(self, features: Features) -> list[Tensor]:
        widths = [math.prod(shape) for shape in self.dense_shapes.values()]
        dense = [] if features.vector is None else features.vector.split(widths, dim=1)
        parts = dict(zip(self.shapes, [*dense, *features.images], strict=True))
        # Copies, since the module may change them in place.
        return [self[0](self._each(lambda name, shape: parts[name].reshape(-1, *shape).clone()))]

    def _each(self, make: Callable[[str, tuple[int, ...]], Any]) -> Any:
        values = {name: make(name, shape) for name, shape in self.shapes.items()}
        return values.get("", values)


def encoders_for(inputs: Inputs, settings: Settings) -> ImageEncoders | UsersEncoder:
    if "algo.encoder" in users_modules(settings):
        return UsersEncoder(inputs, settings.encoder)
    return ImageEncoders(inputs)


def image_shape(part: Part) -> tuple[int, ...]:
    """Channels, height and width, as an encoder gets them."""
    height, width = part.shape[-3:-1] if part.channels_last else part.shape[-2:]
    return math.prod(part.shape) // (height * width), height, width


class HalvingConv(nn.Conv2d):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__(channels, IMAGE_CHANNELS, 3, stride=2, padding=1)
        self.output_size = ((height + 1) // 2, (width + 1) // 2)


def image_encoder(part: Part) -> nn.Sequential:
    """Strided convolutions down to at most 8x8, then a bounded summary."""
    channels, height, width = image_shape(part)
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 8:
        layers += [convolution := HalvingConv(channels, height, width), nn.ReLU()]
        channels, (height, width) = IMAGE_CHANNELS, convolution.output_size
    summary = nn.Linear(channels * height * width, IMAGE_FEATURES)
    return nn.Sequential(*layers, nn.Flatten(), summary, nn.LayerNorm(IMAGE_FEATURES), nn.Tanh())
