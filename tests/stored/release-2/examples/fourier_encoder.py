"""An encoder that adds learnt Fourier features to a vector (Li and Pathak 2021).

offpolicy train pendulum algo.encoder=examples.fourier_encoder:FourierEncoder
"""

import math

import torch
from torch import nn


class FourierEncoder(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.frequencies = nn.Parameter(0.3 * torch.randn(math.prod(shape), 16))

    def forward(self, obs):
        obs = obs.flatten(1)
        angles = obs @ self.frequencies
        return torch.cat([obs, angles.sin(), angles.cos()], dim=1)
