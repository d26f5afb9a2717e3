"""Adam and target averaging, each as one fused step.

torch.optim would import the compiler stack, which adds two seconds to every start, and keeps its
state where a traced update cannot reach it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import hardshrink

from learners.acceleration.torch_private import adam_step, lerp_all

TINY = 1e-30
STEPS_FROM_TINY_TO_DENORMAL = 150


class Adam(nn.Module):
    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self.trained = list(parameters)
        self.register_buffer("steps", torch.zeros(()))
        for index, parameter in enumerate(self.trained):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))

    def minimize(self, loss: Tensor, lr: Tensor) -> None:
        """Take one step. Only the gradients of this optimiser's parameters are computed."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.trained)]
        _, *moments = self.buffers()
        with torch.no_grad():
            self.steps.add_(1)
            adam_step(self.trained, gradients, moments[::2], moments[1::2], self.steps, lr)

    def drop_tiny_moments(self) -> None:
        """A dead unit's moments decay into denormal numbers, on which a CPU is slow."""
        for moment in self.buffers():
            moment.copy_(hardshrink(moment, TINY))


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: Tensor) -> None:
    """target += tau * (online - target)."""
    targets: list[Tensor] = list(target.parameters())
    lerp_all(targets, list(online.parameters()), [tau] * len(targets))
