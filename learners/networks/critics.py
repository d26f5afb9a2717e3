"""The critics, as one network."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from learners.distributions import Distribution
from learners.interface import UnusablePartError
from learners.networks.batch_norm import BatchNormTrunk, NormalizedDense
from learners.networks.inputs import Features, Inputs
from learners.networks.network import Network
from learners.networks.trunks import Member, Trunk, critic_trunk
from learners.settings import Settings

# Gives the states and actions that share a batch with those asked for, if batches are normalised.
Beside: TypeAlias = Callable[[], tuple[Features, Tensor]] | None


class Critics(Network):
    """Q [critics, batch]. Categorical critics give logits [critics, batch, atoms]."""

    def __init__(self, inputs: Inputs, distribution: Distribution, settings: Settings) -> None:
        outputs = distribution.critic_outputs * (settings.atoms or 1)
        super().__init__(inputs, settings, _trunk, outputs, distribution.critic_inputs)
        self.distribution, self._has_atoms = distribution, bool(settings.atoms)
        self.batches_in_a_pass = 2 if settings.batch_norm else 1

    def unit_weights(self) -> list[Tensor]:
        """Those whose columns an optimiser must keep at length 1."""
        return [layer.weight for layer in self._normalized_layers()]

    def require_fitted_by_batch(self) -> None:
        """After a first update, by a loss of the user's."""
        if any(layer.variance.eq(1).all() for layer in self._normalized_layers()):
            raise UnusablePartError(
                "its critics' loss leaves out the statistics of algo.batch_norm. Build on "
                "super().compute_critic_loss, or set algo.batch_norm=false"
            )

    def _normalized_layers(self) -> list[NormalizedDense]:
        return [layer for layer in self.modules() if isinstance(layer, NormalizedDense)]

    def forward(
        self,
        features: Features,
        actions: Tensor | None = None,
        member: Member = None,
        beside: Beside = None,
    ) -> Tensor:
        assert actions is not None
        return self.taken(self.by_option(features, actions, member, beside), actions)

    def taken(self, by_option: Tensor, actions: Tensor) -> Tensor:
        if self._has_atoms:
            return self.distribution.taken(by_option, actions)
        return self.distribution.taken(by_option[..., None], actions).squeeze(-1)

    def by_option(
        self, features: Features, actions: Tensor, member: Member = None, beside: Beside = None
    ) -> Tensor:
        """With choices, the options of each row's open one come before the batch."""
        return self._outputs(features, actions, member, beside).squeeze(-1)

    def _outputs(
        self, features: Features, actions: Tensor, member: Member, beside: Beside
    ) -> Tensor:
        x = self.encode(features, self.distribution.encode(actions))
        if beside is None or not isinstance(self.mlp, BatchNormTrunk):
            return self.distribution.by_option(self.mlp(x, member))
        with torch.no_grad():
            features, actions = beside()
            others = self.encode(features, self.distribution.encode(actions))
        outputs = self.mlp(torch.cat([x, others]), member, by_batch=True)
        return self.distribution.by_option(outputs[..., : len(x), :])


def _trunk(inputs: int, outputs: int, settings: Settings) -> Trunk:
    if settings.batch_norm:
        return BatchNormTrunk([inputs, *settings.hidden, outputs], settings)
    return critic_trunk(inputs, outputs, settings)
