"""The acting part of a learner, and the copies of it that collectors hold."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learners.acting.numpy_heads import head_for
from learners.acting.numpy_policy import NumpyPolicy
from learners.distributions import Deterministic, distribution_for
from learners.interface import Head, Observation, Spaces
from learners.networks.images import HalvingConv
from learners.networks.network import Network
from learners.networks.shared import actor_inputs
from learners.networks.trunks import Dense, actor_trunk
from learners.settings import Settings


class Policy(nn.Module):
    """Raw observations to actions as they are stored."""

    def __init__(self, spaces: Spaces, settings: Settings, head: Head) -> None:
        super().__init__()
        self.distribution = distribution_for(spaces, head, settings.exploration_noise)
        self.inputs = actor_inputs(spaces, settings)
        self.network = Network(self.inputs, settings, actor_trunk, self.distribution.outputs)
        self._numpy_head = head_for(spaces, head, settings.exploration_noise)

    def forward(self, obs: Observation, noise: Tensor | None = None) -> Tensor:
        """Deterministic without noise."""
        return self.distribution.act(self.network(self.inputs(obs)), noise)

    def numpy_form(self) -> NumpyPolicy | None:
        if (trunk := self.network.numpy_form()) is None or self.inputs.is_encoded:
            return None
        shapes = {name: tuple(tensor.shape) for name, tensor in _weights(self).items()}
        return NumpyPolicy(self.inputs.dense_parts, trunk, shapes, self._numpy_head)


class TorchPolicy:
    """A float32 copy of a policy. It goes to its device in the process that loads its weights."""

    def __init__(self, policy: nn.Module, device: str = "cpu") -> None:
        self._policy, self._device = plain_copy(policy), device

    def load(self, weights: np.ndarray) -> None:
        tensors = list(_weights(self._policy.to(self._device)).values())
        pieces = self._tensor(weights).split([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view_as(tensor))

    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> Any:
        """It takes arrays or tensors. On the CPU it gives an array, and elsewhere a tensor."""
        if isinstance(obs, Mapping):
            obs = {name: self._tensor(values) for name, values in obs.items()}
        else:
            obs = self._tensor(obs)
        actions = self._policy(obs, None if noise is None else self._tensor(noise))
        return actions.numpy() if actions.is_cpu else actions

    def _tensor(self, values: Any) -> Tensor:
        """A copy, since a user's policy may change its input in place."""
        return torch.asarray(values, device=self._device, copy=True, requires_grad=False)


def adds_noise(policy: nn.Module) -> bool:
    """Whether `exploration_noise` sets its spread. Any other policy has a spread of its own."""
    return isinstance(policy, Policy) and isinstance(policy.distribution, Deterministic)


def plain_copy(policy: nn.Module) -> nn.Module:
    """On the CPU, in float32, and not to be trained."""
    policy = copy.deepcopy(policy).cpu().requires_grad_(False).eval()
    for module in policy.modules():
        if isinstance(module, Dense | HalvingConv):
            module.bf16 = False
    return policy


def packed_weights(policy: nn.Module) -> Tensor:
    """Everything that acting needs, statistics included, as one new vector."""
    return torch.cat([tensor.detach().reshape(-1).float() for tensor in _weights(policy).values()])


def acting_copy(policy: nn.Module, device: str = "cpu") -> NumpyPolicy | TorchPolicy:
    """A picklable policy, which acts once it has loaded `packed_weights`."""
    # A subclass may act in its own way, which the NumPy form would leave out.
    in_numpy = policy.numpy_form() if type(policy) is Policy and device == "cpu" else None
    return in_numpy or TorchPolicy(policy, device)


def loaded_copy(policy: nn.Module) -> NumpyPolicy | TorchPolicy:
    acting = acting_copy(policy)
    acting.load(packed_weights(policy).cpu().numpy())
    return acting


def _weights(policy: nn.Module) -> dict[str, Tensor]:
    return {**dict(policy.named_parameters()), **dict(policy.named_buffers())}
