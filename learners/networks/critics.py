"""The critics, as one network."""

from torch import Tensor

from learners.interface import Spaces
from learners.networks.inputs import Features, Inputs
from learners.networks.network import Network
from learners.networks.trunks import Member, critic_trunk
from learners.settings import Settings


class Critics(Network):
    """Q [critics, batch] of the given actions, or [critics, batch, actions] of every discrete one.

    Categorical critics give logits [critics, batch, atoms].
    """

    def __init__(self, inputs: Inputs, spaces: Spaces, settings: Settings) -> None:
        outputs = spaces.action_dim if spaces.discrete else settings.atoms or 1
        action_inputs = 0 if spaces.discrete else spaces.action_dim
        super().__init__(inputs, settings, critic_trunk, outputs, action_inputs)

    def forward(
        self, features: Features, actions: Tensor | None = None, member: Member = None
    ) -> Tensor:
        q = super().forward(features, actions, member)
        return q if actions is None else q.squeeze(-1)
