"""Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477, algorithm 1)."""

import torch
from torch import Tensor

from learners.actor_critic import ActorCritic, State, frozen_copy
from learners.interface import Batch, Metrics
from learners.losses.distributions import smooth_target_action
from learners.optim import polyak_update


class TD3(ActorCritic):
    """To change it, override one of the `compute_` methods; see docs/extending.md."""

    head = "deterministic"
    noise_draws = 1
    targets_follow_actor = True

    def build(self) -> None:
        self.target_actor = frozen_copy(self.actor)

    def step(self, batch: Batch, train_actor: bool) -> Metrics:
        state, next_state = self.states(batch)
        with torch.no_grad():
            target = self.compute_target(batch, state, next_state)

        critic_loss, metrics = self.compute_critic_loss(batch, state, next_state, target)
        self.critic_optimizer.minimize(critic_loss, self.lr)
        metrics["critic_loss"] = critic_loss

        if train_actor:
            actor_loss, actor_metrics = self.compute_actor_loss(batch, state, next_state)
            self.actor_optimizer.minimize(actor_loss, self.actor_lr)
            metrics |= actor_metrics | {"actor_loss": actor_loss}

            tau = self.averaging_period.rate(self.tau)
            polyak_update(self.target_critic, self.critic, tau)
            polyak_update(self.target_actor, self.actor, tau)
        return metrics

    def _next_actions(self, batch: Batch, next_state: State) -> Tensor:
        action, noise = self.target_actor(next_state.actor).tanh(), batch["noise"][0]
        return smooth_target_action(action, noise, self.target_noise, self.target_noise_clip)

    def compute_target(self, batch: Batch, state: State, next_state: State) -> Tensor:
        action = self._next_actions(batch, next_state)
        fitted = state.critic, batch["actions"]
        next_q = self.target_critic(next_state.critic, action, batch.get("members"), beside=fitted)
        return self.values.target(batch, next_q, self.gamma)

    def compute_critic_loss(
        self, batch: Batch, state: State, next_state: State, target: Tensor
    ) -> tuple[Tensor, Metrics]:
        q = self._fitted_outputs(batch, state, next_state)
        loss, errors = self.values.loss(q, target, batch.get("weights"))
        return loss, self.values.metrics(q, errors)

    def compute_actor_loss(
        self, batch: Batch, state: State, next_state: State
    ) -> tuple[Tensor, Metrics]:
        outputs = self.actor(state.actor)
        value = self.values.q(self.critic(state.critic, outputs.tanh(), member=0))
        loss = -value.mean()
        if weight := self.settings.saturation_weight:  # where tanh is flat, Q cannot pull back
            loss = loss + weight * outputs.square().mean()
        return self.add_cloning(loss, value, outputs, batch)
