"""Soft Actor-Critic with automatic entropy tuning (Haarnoja et al. 2018, arXiv:1812.05905)."""

import torch

from learners.actor_critic import ActorCritic
from learners.interface import Batch, Metrics
from learners.losses.distributions import squashed_gaussian
from learners.losses.temperature import Temperature
from learners.optim import polyak_update


class SAC(ActorCritic):
    head = "gaussian"
    noise_draws = 2

    def build(self) -> None:
        self.temperature = Temperature(self.settings, default_entropy=-self.spaces.action_dim)

    def step(self, batch: Batch, train_actor: bool) -> Metrics:
        state, next_state = self.states(batch)
        noise, next_noise = batch["noise"]
        alpha = self.temperature.alpha()

        with torch.no_grad():
            next_action, next_log_prob = squashed_gaussian(self.actor(next_state.actor), next_noise)
            next_q = self.target_critic(next_state.critic, next_action)
            target = self.values.target(batch, next_q, self.gamma, bonus=-alpha * next_log_prob)

        q = self.critic(state.critic, batch["actions"])
        twin_losses, errors = self.values.loss(q, target, batch.get("weights"))
        critic_loss = 0.5 * twin_losses
        self.critic_optimizer.minimize(critic_loss, self.lr)
        metrics = self.critic_metrics(critic_loss, q, errors)

        if train_actor:
            action, log_prob = squashed_gaussian(self.actor(state.actor), noise)
            value = self.values.joint_q(self.critic(state.critic, action))
            actor_loss = (alpha * log_prob - value).mean()
            self.actor_optimizer.minimize(actor_loss, self.actor_lr)
            entropy = -log_prob.detach().mean()
            self.temperature.tune(entropy, self.lr)
            metrics |= {"actor_loss": actor_loss.detach(), "entropy": entropy, "ent_coef": alpha}

        polyak_update(self.target_critic, self.critic, self.tau)
        return metrics
