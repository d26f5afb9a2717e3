"""Trunks: from one vector of features to a network's outputs. Nothing else knows their layers."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn

from learners.interface import UnusablePartError
from learners.networks.numpy_trunks import NumpyMLP, NumpyResidual, NumpyTrunk
from learners.networks.users_modules import TRIAL_ROWS, build_module, output_width
from learners.settings import Activation, Settings, users_modules

QUIET_WEIGHTS = 0.01  # not 0, or no gradient would reach the layers before
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}
# Which critics to compute: one, which leaves out their dimension; those at some indices; or all.
Member: TypeAlias = int | Tensor | None


class Trunk(nn.Module):
    """The critics' trunk holds all of them, and puts them first in its output."""

    def forward(self, x: Tensor, member: Member = None) -> Tensor:
        raise NotImplementedError

    def numpy_form(self) -> NumpyTrunk | None:
        """The same function without torch, if there is one. Otherwise collectors act in torch."""
        return None

    @torch.no_grad()
    def start_at(self, outputs: Tensor) -> None:
        """Have it give about these outputs, whatever its input."""
        layers = [one for one in self.modules() if isinstance(one, Dense | nn.Linear)]
        if not layers or layers[-1].bias is None or layers[-1].bias.numel() != len(outputs):
            raise UnusablePartError(
                "algo.spread sets the actor's last layer, which must be a torch.nn.Linear with a "
                "bias. Make it the last that the module creates, or set algo.spread=null"
            )
        layers[-1].weight.mul_(QUIET_WEIGHTS)
        layers[-1].bias.copy_(outputs)


def actor_trunk(inputs: int, outputs: int, settings: Settings) -> Trunk:
    sizes = [inputs, *(settings.actor_hidden or settings.hidden), outputs]
    if "algo.network" in users_modules(settings):
        return UsersTrunk(settings.network, sizes)
    return (Residual if settings.network == "residual" else MLP)(sizes, settings.bf16)


def critic_trunk(inputs: int, outputs: int, settings: Settings) -> Trunk:
    sizes, members = [inputs, *settings.hidden, outputs], (settings.critics,)
    if "algo.network" in users_modules(settings):
        return UsersTrunk(settings.network, sizes, members)
    if settings.network == "residual":
        return Residual(sizes, settings.bf16, members, settings.critic_activation)
    return MLP(sizes, settings.bf16, members, settings.critic_activation, settings.layer_norm)


class Dense(nn.Module):
    """An affine layer, or with `members` several of them as one batched product."""

    def __init__(self, inputs: int, outputs: int, members: tuple[int, ...], bf16: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)  # what nn.Linear, and so the papers' PyTorch code, uses
        self.weight = nn.Parameter(torch.empty(*members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(*members, 1, outputs).uniform_(-bound, bound))
        self.bf16 = bf16

    def forward(self, x: Tensor, member: Member = None) -> Tensor:
        weight: Tensor = self.weight if member is None else self.weight[member]
        bias: Tensor = self.bias if member is None else self.bias[member]
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        x, weight, bias = x.to(dtype), weight.to(dtype), bias.to(dtype)
        if weight.shape[-1] == 1:
            # BLAS is slow on a single column, and a sum fuses with the activation before it.
            return (x * weight.mT).sum(-1, keepdim=True) + bias
        if weight.ndim > x.ndim:
            x = x.expand(weight.shape[0], -1, -1)
        return x @ weight + bias


class MLP(Trunk):
    def __init__(
        self,
        sizes: Sequence[int],
        bf16: bool,
        members: tuple[int, ...] = (),
        activation: Activation = "relu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]()
        self.layer_norm = layer_norm
        # bf16 has 8 significant bits: too few for raw observations and for Q-values. The products
        # between hidden layers are nearly all of the arithmetic anyway.
        inner = range(1, len(sizes) - 2)
        self.layers = nn.ModuleList(
            Dense(inputs, outputs, members, bf16 and index in inner)
            for index, (inputs, outputs) in enumerate(pairwise(sizes))
        )

    def forward(self, x: Tensor, member: Member = None) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x, member)
            x = self.activation(normalized(x) if self.layer_norm else x)
        return last(x, member)

    def numpy_form(self) -> NumpyMLP | None:
        plain = isinstance(self.activation, nn.ReLU) and not self.layer_norm
        return NumpyMLP() if plain else None


class Residual(Trunk):
    """Blocks that each normalise a stream and add to it, as in SimBa (Lee et al. 2025).

    `sizes` are the inputs, the stream's width, the width inside each block, and the outputs.
    A single width serves for the stream and for one block.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        bf16: bool,
        members: tuple[int, ...] = (),
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        inputs, width, *inner, outputs = sizes
        self.activation = ACTIVATIONS[activation]()
        self.layers = nn.ModuleList([Dense(inputs, width, members, False)])
        for size in inner or [width]:
            self.layers += [Dense(width, size, members, bf16), Dense(size, width, members, bf16)]
        self.layers.append(Dense(width, outputs, members, False))

    def forward(self, x: Tensor, member: Member = None) -> Tensor:
        first, *inner, last = self.layers
        x = first(x, member)
        for widen, narrow in zip(inner[::2], inner[1::2], strict=True):
            x = x + narrow(self.activation(widen(normalized(x), member)), member)
        return last(normalized(x), member)

    def numpy_form(self) -> NumpyResidual | None:
        return NumpyResidual() if isinstance(self.activation, nn.ReLU) else None


class UsersTrunk(Trunk):
    """A module of the user's, or one for each critic."""

    def __init__(self, name: str, sizes: Sequence[int], members: tuple[int, ...] = ()) -> None:
        super().__init__()
        inputs, *hidden, outputs = sizes
        self.stacked = bool(members)
        self.members = nn.ModuleList(
            build_module("algo.network", name, inputs, outputs, hidden=tuple(hidden))
            for _ in range(math.prod(members))
        )
        for module in self.members:
            output_width("algo.network", module, torch.zeros(TRIAL_ROWS, inputs), outputs)

    def forward(self, x: Tensor, member: Member = None) -> Tensor:
        # Each gets a copy, since it may change its input in place.
        if isinstance(member, int) or not self.stacked:
            return self.members[int(member or 0)](x.clone())
        outputs = torch.stack([module(x.clone()) for module in self.members])
        return outputs if member is None else outputs[member]


def normalized(x: Tensor) -> Tensor:
    """Layer normalisation, with no gain and no bias of its own."""
    return nn.functional.layer_norm(x.float(), x.shape[-1:])
