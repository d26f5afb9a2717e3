"""From an observation's prepared parts to the columns that a trunk takes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from learners.networks.images import IMAGE_FEATURES, image_encoder
from learners.networks.inputs import Features, Inputs, image_shape
from learners.networks.recurrent import RecurrentEncoder
from learners.networks.users_modules import TRIAL_ROWS, build_module, output_width
from learners.settings import Settings, users_modules


class EncodedInputs(Inputs):
    """Inputs that have passed a shared encoder. Each image is its features by then."""

    vector_width: int
    image_count: int


class ImageEncoders(nn.ModuleList):
    """One for each image. The vector passes as it is."""

    def __init__(self, vector_width: int, encoders: Iterable[nn.Module]) -> None:
        super().__init__(encoders)
        self.width = vector_width + IMAGE_FEATURES * len(self)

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
        # Plain copies, since the module may change them in place, or take views.
        parts = {name: x.clone(memory_format=torch.contiguous_format) for name, x in parts.items()}
        return [self[0](self._each(lambda name, shape: parts[name].view(-1, *shape)))]

    def _each(self, make: Callable[[str, tuple[int, ...]], Any]) -> Any:
        values = {name: make(name, shape) for name, shape in self.shapes.items()}
        return values.get("", values)


def encoders_for(
    inputs: Inputs, settings: Settings
) -> ImageEncoders | RecurrentEncoder | UsersEncoder:
    if isinstance(inputs, EncodedInputs):
        return ImageEncoders(inputs.vector_width, [nn.Identity()] * inputs.image_count)
    return whole_encoder(inputs, settings) or ImageEncoders(
        inputs.width,
        (image_encoder(image_shape(part), inputs.bf16) for part in inputs.image_parts),
    )


def whole_encoder(inputs: Inputs, settings: Settings) -> RecurrentEncoder | UsersEncoder | None:
    """One that reads all parts together, if the settings name one."""
    if "algo.encoder" in users_modules(settings):
        return UsersEncoder(inputs, settings.encoder)
    return RecurrentEncoder(inputs) if settings.encoder == "gru" else None
