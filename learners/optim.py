"""Adam and target averaging, each as one fused step.

torch.optim would import the compiler stack, which adds two seconds to every start, and keeps its
state where a traced update cannot reach it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import hardshrink

BETAS = (0.9, 0.999)
EPSILON = 1e-8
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
            torch._fused_adam_(
                self.trained, gradients, moments[::2], moments[1::2], [],
                [self.steps] * len(gradients), lr=lr, beta1=BETAS[0], beta2=BETAS[1],
                weight_decay=0.0, eps=EPSILON, amsgrad=False, maximize=False,
            )  # fmt: skip

    def drop_tiny_moments(self) -> None:
        """A dead unit's moments decay into denormal numbers, on which a CPU is slow."""
        for moment in self.buffers():
            moment.copy_(hardshrink(moment, TINY))


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: Tensor) -> None:
    """Polyak averaging: target += tau * (online - target)."""
    targets: list[Tensor] = list(target.parameters())
    torch._foreach_lerp_(targets, list(online.parameters()), [tau] * len(targets))
