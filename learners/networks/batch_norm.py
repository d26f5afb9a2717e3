"""`algo.batch_norm`: critics whose layers are normalised over a batch, with weights of length 1.

The fitted pairs and the next pairs share one batch (CrossQ, Bhatt et al. 2024). Left alone,
the weights would grow, and so shrink every step (XQC, Palenicek et al. 2025).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from learners.networks.trunks import ACTIVATIONS, Dense, Member, Trunk
from learners.settings import Settings

MOMENTUM = 0.1  # a batch's share of the running statistics
EPSILON = 1e-3


class NormalizedDense(nn.Module):
    """For each critic: a product, batch normalisation, and a gain and a bias."""

    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: int, outputs: int, critics: int, bf16: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            nn.functional.normalize(torch.randn(critics, inputs, outputs), dim=1)
        )
        self.gain = nn.Parameter(torch.ones(critics, 1, outputs))
        self.bias = nn.Parameter(torch.zeros(critics, 1, outputs))
        self.register_buffer("mean", torch.zeros(critics, 1, outputs))
        self.register_buffer("variance", torch.ones(critics, 1, outputs))
        self.dtype = torch.bfloat16 if bf16 else torch.float32

    @property
    def averaged_statistics(self) -> tuple[Tensor, Tensor]:
        """A target's follow the critics', as its weights do."""
        return self.mean, self.variance

    def forward(self, x: Tensor, member: Member, by_batch: bool) -> Tensor:
        tensors = (self.weight, self.gain, self.bias, self.mean, self.variance)
        weight, gain, bias, mean, variance = (t if member is None else t[member] for t in tensors)
        x = x.to(self.dtype).expand(*weight.shape[:-2], -1, -1)
        x = (x @ weight.to(self.dtype)).float()
        if by_batch:
            mean = x.mean(-2, keepdim=True)
            variance = (x - mean).square().mean(-2, keepdim=True)
            if self.weight.requires_grad:  # a target's are averaged instead
                self.mean.lerp_(mean.detach(), MOMENTUM)
                self.variance.lerp_(variance.detach(), MOMENTUM)
        return (x - mean) * ((variance + EPSILON).rsqrt() * gain) + bias


class BatchNormTrunk(Trunk):
    """`sizes` mean what they do for the plain trunk of the same `algo.network`."""

    def __init__(self, sizes: Sequence[int], settings: Settings) -> None:
        super().__init__()
        inputs, *widths, outputs = sizes
        self.residual = settings.network == "residual"
        if self.residual:
            stream, *inner = widths
            widths = [stream, *(width for size in inner or [stream] for width in (size, stream))]
        self.activation = ACTIVATIONS[settings.critic_activation]()
        self.layers = nn.ModuleList(
            NormalizedDense(*shape, settings.critics, settings.bf16 and index > 0)
            for index, shape in enumerate(pairwise([inputs, *widths]))
        )
        self.last = Dense(widths[-1], outputs, (settings.critics,), False)

    def forward(self, x: Tensor, member: Member = None, by_batch: bool = False) -> Tensor:
        """Without `by_batch` it goes by running statistics, so no row bears on another."""
        if not self.residual:
            for layer in self.layers:
                x = self.activation(layer(x, member, by_batch))
            return self.last(x, member)
        first, *inner = self.layers
        x = first(x, member, by_batch)
        for widen, narrow in zip(inner[::2], inner[1::2], strict=True):
            wide = self.activation(widen(x, member, by_batch))
            x = x + self.activation(narrow(wide, member, by_batch))
        return self.last(x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt(), member)
