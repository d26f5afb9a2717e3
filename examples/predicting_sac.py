"""SAC whose critics' encoder also learns to predict the next observation.

offpolicy train pendulum algo.name=examples.predicting_sac:PredictingSAC \\
    algo.encoder=examples.fourier_encoder:FourierEncoder
"""

import torch
from torch import nn

from offpolicy import SAC


class PredictingSAC(SAC):
    def __init__(self, spaces, settings, device, weight=1.0):
        super().__init__(spaces, settings, device)
        inputs, (outputs,) = self.feature_size + spaces.action_dim, spaces.actor[0].shape
        self.predictor = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, outputs))
        self.weight = weight

    def compute_critic_loss(self, batch, state, next_state, target):
        loss, metrics = super().compute_critic_loss(batch, state, next_state, target)
        change = self.predictor(torch.cat([self.features(state), batch["actions"]], dim=1))
        error = (batch["obs"] + change - batch["next_obs"]).square().mean()
        return loss + self.weight * error, metrics | {"prediction_error": error}
