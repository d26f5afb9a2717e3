"""Adam and target averaging, each as one fused step.

torch.optim would import the compiler stack, which adds two seconds to every start, and keeps its
state where a traced update cannot reach it.
"""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.functional import hardshrink

from learners.acceleration.torch_private import adam_step, lerp_all

TINY = 1e-30
STEPS_FROM_TINY_TO_DENORMAL = 150


class Adam(nn.Module):
    steps: Tensor

    def __init__(
        self,
        parameters: Iterable[Tensor],
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        unit_weights: Iterable[Tensor] = (),
    ) -> None:
        """Each column of the `unit_weights` is scaled back to length 1 after a step."""
        super().__init__()
        self.unit_weights = list(unit_weights)
        self.max_grad_norm, self.weight_decay = max_grad_norm, weight_decay
        self.trained: list[Tensor] = []
        self.register_buffer("steps", torch.zeros(()))
        self.adopt(parameters)

    def adopt(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            if parameter.requires_grad:
                self.register_buffer(f"mean_{len(self.trained)}", torch.zeros_like(parameter))
                self.register_buffer(f"square_{len(self.trained)}", torch.zeros_like(parameter))
                self.trained.append(parameter)

    def minimize(self, loss: Tensor, lr: Tensor) -> None:
        """Take one step, with those of this optimiser's parameters that the loss reaches."""
        found = torch.autograd.grad(loss, self.trained, allow_unused=True)
        reached = [index for index, gradient in enumerate(found) if gradient is not None]
        _, *moments = self.buffers()
        parameters, gradients, means, squares = (
            [each[index] for index in reached]
            for each in (self.trained, found, moments[::2], moments[1::2])
        )
        gradients = [gradient.contiguous() for gradient in gradients]
        with torch.no_grad():
            if self.max_grad_norm:
                gradients = clip_norm(gradients, self.max_grad_norm)
            if self.weight_decay:  # decoupled, as in AdamW (Loshchilov and Hutter 2019)
                kept = 1 - lr * self.weight_decay
                for parameter in parameters:
                    parameter.mul_(kept)
            self.steps.add_(1)
            adam_step(parameters, gradients, means, squares, self.steps, lr)
            for weight in self.unit_weights:
                weight.mul_(weight.square().sum(-2, keepdim=True).rsqrt())

    @torch.no_grad()
    def drop_tiny_numbers(self) -> None:
        """A dead unit's moments, and any decaying weights, become denormal, which slows a CPU."""
        for tensor in chain(self.buffers(), self.trained if self.weight_decay else ()):
            tensor.copy_(hardshrink(tensor, TINY))


def clip_norm(gradients: list[Tensor], limit: float) -> list[Tensor]:
    norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
    factor = (limit / (norm + 1e-6)).clamp(max=1.0)
    return [gradient * factor for gradient in gradients]


class TargetPeriod(nn.Module):
    """Lets the targets move once in `period` updates. It is asked once in `stride` updates."""

    updates: Tensor

    def __init__(self, period: int, stride: int) -> None:
        super().__init__()
        self.period, self.stride = period, stride
        if period > stride:  # it counts on the device, so that one graph serves every update
            self.register_buffer("updates", torch.tensor(0), persistent=False)

    def extra_repr(self) -> str:
        """The compile cache tells steps apart by this."""
        return f"stride={self.stride}" if self.period > self.stride else ""

    def rate(self, tau: Tensor) -> Tensor:
        """`tau` if the targets are due to move, and otherwise 0."""
        if self.period <= self.stride:
            return tau
        return tau * (self.updates.add_(self.stride) % self.period < self.stride)

    def resume_at(self, updates: int) -> None:
        if self.period > self.stride:
            self.updates.fill_(updates - updates % self.stride)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: Tensor) -> None:
    """target += tau * (online - target), for the weights and any statistics that go with them."""
    targets = _averaged(target)
    lerp_all(targets, _averaged(online), [tau] * len(targets))


def _averaged(network: nn.Module) -> list[Tensor]:
    statistics = (getattr(layer, "averaged_statistics", ()) for layer in network.modules())
    return [*network.parameters(), *chain.from_iterable(statistics)]
