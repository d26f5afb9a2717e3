"""The critics, as one network."""

import torch
from torch import Tensor

from learners.interface import Spaces
from learners.networks.batch_norm import BatchNormTrunk
from learners.networks.inputs import Features, Inputs
from learners.networks.network import Network
from learners.networks.trunks import Member, Trunk, critic_trunk
from learners.settings import Settings


class Critics(Network):
    """Q [critics, batch] of the given actions, or [critics, batch, actions] of every discrete one.

    Categorical critics give logits [critics, batch, atoms].
    """

    def __init__(self, inputs: Inputs, spaces: Spaces, settings: Settings) -> None:
        outputs = spaces.action_dim if spaces.discrete else settings.atoms or 1
        action_inputs = 0 if spaces.discrete else spaces.action_dim
        super().__init__(inputs, settings, _trunk, outputs, action_inputs)

    def forward(
        self,
        features: Features,
        actions: Tensor | None = None,
        member: Member = None,
        beside: tuple[Features, Tensor | None] | None = None,
    ) -> Tensor:
        """`beside` are states and actions that only share the batch, if it is normalised."""
        x = self.encode(features, actions)
        if beside is not None and isinstance(self.mlp, BatchNormTrunk):
            both = torch.cat([x, self.encode(*beside).detach()])
            q = self.mlp(both, member, by_batch=True)[..., : len(x), :]
        else:
            q = self.mlp(x, member)
        return q if actions is None else q.squeeze(-1)


def _trunk(inputs: int, outputs: int, settings: Settings) -> Trunk:
    if settings.batch_norm:
        return BatchNormTrunk([inputs, *settings.hidden, outputs], settings)
    return critic_trunk(inputs, outputs, settings)
