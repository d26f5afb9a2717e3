"""SAC whose actions change little from step to step, after CAPS (Mysore et al. 2021).

offpolicy train pendulum algo.name=examples.smooth_sac:SmoothSAC algo.kwargs.weight=5
"""

from offpolicy import SAC


class SmoothSAC(SAC):
    def __init__(self, spaces, settings, device, weight=1.0):
        super().__init__(spaces, settings, device)
        self.weight = weight

    def compute_actor_loss(self, batch, state, next_state):
        loss, metrics = super().compute_actor_loss(batch, state, next_state)
        change = self.policy_actions(next_state) - self.policy_actions(state)
        roughness = change.square().sum(-1).mean()
        return loss + self.weight * roughness, metrics | {"roughness": roughness}
