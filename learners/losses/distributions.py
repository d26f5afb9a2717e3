"""From an actor's outputs and given noise to actions, as pure functions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from learners.interface import LOG_STD_RANGE


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [batch, dim] and log-probabilities [batch] (Haarnoja et al. 2018, appendix C).

    outputs is [batch, 2 * dim], means and then log standard deviations; noise is standard normal.
    """
    mean, log_std = outputs.chunk(2, dim=-1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    unsquashed = mean + log_std.exp() * noise
    log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
    return unsquashed.tanh(), (log_density - log_slope).sum(-1)


def smooth_target_action(actions: Tensor, noise: Tensor, scale: Tensor, limit: Tensor) -> Tensor:
    """Target policy smoothing (Fujimoto et al. 2018, section 5.3), in units of [-1, 1]."""
    return (actions + torch.clamp(scale * noise, -limit, limit)).clamp(-1.0, 1.0)
