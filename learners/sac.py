"""Soft Actor-Critic with automatic entropy tuning (Haarnoja et al. 2018, arXiv:1812.05905)."""

import torch
from torch import Tensor

from learners.actor_critic import ActorCritic, State
from learners.interface import Batch, Metrics
from learners.losses.distributions import squashed_gaussian
from learners.losses.temperature import Temperature
from learners.optim import polyak_update


class SAC(ActorCritic):
    """To change it, override one of the `compute_` methods; see docs/extending.md."""

    head = "gaussian"
    noise_draws = 2  # for the action, and for the next action

    def build(self) -> None:
        self.temperature = Temperature(self.settings, default_entropy=-self.spaces.action_dim)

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
            self.temperature.tune(actor_metrics["entropy"], self.lr)
            metrics |= actor_metrics | {"actor_loss": actor_loss}

        polyak_update(self.target_critic, self.critic, self.averaging_period.rate(self.tau))
        return metrics

    def _next_actions(self, batch: Batch, next_state: State) -> Tensor:
        return self.policy_actions(next_state, batch["noise"][1])

    def compute_target(self, batch: Batch, state: State, next_state: State) -> Tensor:
        action, log_prob = squashed_gaussian(self.actor(next_state.actor), batch["noise"][1])
        fitted = state.critic, batch["actions"]
        next_q = self.target_critic(next_state.critic, action, batch.get("members"), beside=fitted)
        bonus = -self.temperature.alpha() * log_prob if self.settings.entropy_backup else 0.0
        return self.values.target(batch, next_q, self.gamma, bonus)

    def compute_critic_loss(
        self, batch: Batch, state: State, next_state: State, target: Tensor
    ) -> tuple[Tensor, Metrics]:
        q = self._fitted_outputs(batch, state, next_state)
        loss, errors = self.values.loss(q, target, batch.get("weights"))
        return 0.5 * loss, self.values.metrics(q, errors)

    def compute_actor_loss(
        self, batch: Batch, state: State, next_state: State
    ) -> tuple[Tensor, Metrics]:
        outputs = self.actor(state.actor)
        action, log_prob = squashed_gaussian(outputs, batch["noise"][0])
        value = self.values.actor_q(self.critic(state.critic, action))
        alpha = self.temperature.alpha()
        loss, metrics = self.add_cloning((alpha * log_prob - value).mean(), value, outputs, batch)
        return loss, metrics | {"entropy": -log_prob.detach().mean(), "ent_coef": alpha}
