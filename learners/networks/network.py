"""A network: encoders, then a trunk."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from learners.networks.encoders import IMAGE_FEATURES, image_encoder
from learners.networks.inputs import Features, Inputs
from learners.networks.trunks import Member, Trunk


class Network(nn.Module):
    """Its trunk sees the vector, the encoded images and, in a critic, the action."""

    def __init__(
        self, inputs: Inputs, make_trunk: Callable[[int], Trunk], action_dim: int = 0
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(image_encoder(part) for part in inputs.image_parts)
        # Checkpoints know the trunk by this name, whatever its kind.
        self.mlp = make_trunk(inputs.width + IMAGE_FEATURES * len(self.encoders) + action_dim)

    def forward(
        self, features: Features, actions: Tensor | None = None, member: Member = None
    ) -> Tensor:
        images = [encode(x) for encode, x in zip(self.encoders, features.images, strict=True)]
        columns = [x for x in (features.vector, *images, actions) if x is not None]
        return self.mlp(columns[0] if len(columns) == 1 else torch.cat(columns, dim=1), member)
