"""Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477, algorithm 1)."""

from torch import Tensor

from learners.actor_critic import ActorCritic, State, frozen_copy
from learners.distributions import smooth_target_action
from learners.interface import Batch, Metrics
from learners.optim import polyak_update


class TD3(ActorCritic):
    """TD3, for continuous actions. To change it, subclass it and override a `compute_` method."""

    head = "deterministic"
    noise_draws = 1
    targets_follow_actor = True

    def build(self) -> None:
        self.target_actor = frozen_copy(self.actor)

    def compute_target(self, batch: Batch, state: State, next_state: State) -> Tensor:
        next_q = self.target_outputs(batch, state, next_state, self.next_actions(batch, next_state))
        return self.values.target(batch, next_q, self.gamma)

    def compute_critic_loss(
        self, batch: Batch, state: State, next_state: State, target: Tensor
    ) -> tuple[Tensor, Metrics]:
        q = self.fitted_outputs(batch, state, next_state)
        loss, errors = self.values.loss(q, target, batch.get("weights"))
        return loss, self.values.metrics(q, errors)

    def compute_actor_loss(
        self, batch: Batch, state: State, next_state: State
    ) -> tuple[Tensor, Metrics]:
        outputs = self.actor(state.actor)
        value = self.values.q(self.critic(state.critic, outputs.tanh(), member=0))
        return self.with_terms(-value.mean(), batch, next_state, outputs, value)

    def move_targets(self, tau: Tensor) -> None:
        polyak_update(self.target_critic, self.critic, tau)
        polyak_update(self.target_actor, self.actor, tau)

    def next_actions(self, batch: Batch, next_state: State) -> Tensor:
        action, noise = self.target_actor(next_state.actor).tanh(), batch["noise"][0]
        return smooth_target_action(action, noise, self.target_noise, self.target_noise_clip)
