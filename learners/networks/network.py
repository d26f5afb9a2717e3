"""The actor's network and the twin critics."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from learners.interface import Part
from learners.networks.inputs import Features, Inputs
from learners.settings import Activation, Settings

IMAGE_FEATURES = 50  # as in DrQ (Kostrikov et al. 2020)
IMAGE_CHANNELS = 32
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class Dense(nn.Module):
    """An affine layer, or with `members` several of them as one batched product."""

    def __init__(self, inputs: int, outputs: int, members: tuple[int, ...], bf16: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)  # what nn.Linear, and so the papers' PyTorch code, uses
        self.weight = nn.Parameter(torch.empty(*members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(*members, 1, outputs).uniform_(-bound, bound))
        self.bf16 = bf16

    def forward(self, x: Tensor, member: int | None = None) -> Tensor:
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


class MLP(nn.Module):
    def __init__(
        self,
        sizes: Sequence[int],
        bf16: bool,
        members: tuple[int, ...],
        activation: Activation,
        layer_norm: bool,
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

    def forward(self, x: Tensor, member: int | None = None) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x, member)
            if self.layer_norm:  # with no gain and no bias of its own
                x = nn.functional.layer_norm(x.float(), x.shape[-1:])
            x = self.activation(x)
        return last(x, member)


def image_encoder(part: Part) -> nn.Sequential:
    """Strided convolutions down to at most 8x8, then a bounded summary."""
    height, width = part.shape[-3:-1] if part.channels_last else part.shape[-2:]
    channels = math.prod(part.shape) // (height * width)
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 8:
        layers += [nn.Conv2d(channels, IMAGE_CHANNELS, 3, stride=2, padding=1), nn.ReLU()]
        channels, height, width = IMAGE_CHANNELS, (height + 1) // 2, (width + 1) // 2
    summary = nn.Linear(channels * height * width, IMAGE_FEATURES)
    return nn.Sequential(*layers, nn.Flatten(), summary, nn.LayerNorm(IMAGE_FEATURES), nn.Tanh())


class Network(nn.Module):
    """Image encoders, then an MLP over their output, the vector and, for a critic, the action."""

    def __init__(
        self,
        inputs: Inputs,
        hidden: Sequence[int],
        outputs: int,
        bf16: bool,
        *,
        action_dim: int = 0,
        members: tuple[int, ...] = (),
        activation: Activation = "relu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(image_encoder(part) for part in inputs.image_parts)
        width = inputs.width + IMAGE_FEATURES * len(self.encoders) + action_dim
        self.mlp = MLP([width, *hidden, outputs], bf16, members, activation, layer_norm)

    def forward(
        self, features: Features, actions: Tensor | None = None, member: int | None = None
    ) -> Tensor:
        images = [encode(x) for encode, x in zip(self.encoders, features.images, strict=True)]
        columns = [x for x in (features.vector, *images, actions) if x is not None]
        return self.mlp(columns[0] if len(columns) == 1 else torch.cat(columns, dim=1), member)


class TwinCritic(Network):
    """Q [2, batch] of the given actions, or [2, batch, actions] of every discrete action.

    A categorical critic gives logits [2, batch, atoms]. With `member`, only that twin is computed,
    and the first dimension is left out.
    """

    def __init__(self, inputs: Inputs, action_dim: int, discrete: bool, settings: Settings) -> None:
        outputs, action_inputs = (action_dim, 0) if discrete else (settings.atoms or 1, action_dim)
        super().__init__(
            inputs,
            settings.hidden,
            outputs,
            settings.bf16,
            action_dim=action_inputs,
            members=(2,),
            activation=settings.critic_activation,
            layer_norm=settings.layer_norm,
        )

    def forward(
        self, features: Features, actions: Tensor | None = None, member: int | None = None
    ) -> Tensor:
        q = super().forward(features, actions, member)
        return q if actions is None else q.squeeze(-1)
