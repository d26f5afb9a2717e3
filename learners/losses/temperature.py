"""SAC's entropy coefficient (Haarnoja et al. 2018, arXiv:1812.05905, section 5)."""

import math

import torch
from torch import Tensor, nn

from learners.optim import Adam
from learners.settings import Settings


class Temperature(nn.Module):
    fixed_alpha: Tensor
    target_entropy: Tensor

    def __init__(
        self, settings: Settings, default_entropy: float, entropy: float | None = None
    ) -> None:
        super().__init__()
        self.tuned = settings.alpha is None
        self.log_alpha = nn.Parameter(torch.tensor(math.log(settings.initial_alpha)))
        self.optimizer = Adam([self.log_alpha])
        if entropy is None:
            entropy = default_entropy * settings.target_entropy_scale
        for name, value in (("target_entropy", entropy), ("fixed_alpha", settings.alpha or 0.0)):
            self.register_buffer(name, torch.tensor(float(value)), persistent=False)

    def extra_repr(self) -> str:
        """The compile cache tells steps apart by this."""
        return f"tuned={self.tuned}"

    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp() if self.tuned else self.fixed_alpha.clone()

    def tune(self, entropy: Tensor, lr: Tensor) -> None:
        """Lower alpha while the policy's entropy is above the target, and raise it while below."""
        if self.tuned:
            self.optimizer.minimize(self.log_alpha * (entropy - self.target_entropy), lr)
