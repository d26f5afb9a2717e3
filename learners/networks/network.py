"""A network: encoders, then a trunk."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from learners.networks.encoders import encoders_for
from learners.networks.inputs import Features, Inputs
from learners.networks.numpy_trunks import NumpyTrunk
from learners.networks.trunks import Member, Trunk
from learners.settings import Settings


class Network(nn.Module):
    """Its trunk sees the encoded observation and, in a critic, the action."""

    def __init__(
        self,
        inputs: Inputs,
        settings: Settings,
        make_trunk: Callable[[int, int, Settings], Trunk],
        outputs: int,
        action_dim: int = 0,
    ) -> None:
        super().__init__()
        self.encoders = encoders_for(inputs, settings)
        # Checkpoints know the trunk by this name, whatever its kind.
        self.mlp = make_trunk(self.encoders.width + action_dim, outputs, settings)

    def forward(
        self, features: Features, actions: Tensor | None = None, member: Member = None
    ) -> Tensor:
        return self.mlp(self.encode(features, actions), member)

    def encode(self, features: Features, actions: Tensor | None) -> Tensor:
        columns = self.encoders(features) + ([] if actions is None else [actions])
        return columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)

    def numpy_form(self) -> NumpyTrunk | None:
        return None if self.encoders else self.mlp.numpy_form()
