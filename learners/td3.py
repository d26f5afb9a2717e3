"""Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477, algorithm 1)."""

import torch

from learners.actor_critic import ActorCritic, frozen_copy
from learners.interface import Batch, Metrics
from learners.losses.distributions import smooth_target_action
from learners.optim import polyak_update


class TD3(ActorCritic):
    head = "deterministic"
    noise_draws = 1

    def build(self) -> None:
        self.target_actor = frozen_copy(self.actor)

    def step(self, batch: Batch, train_actor: bool) -> Metrics:
        state, next_state = self.states(batch)
        (noise,) = batch["noise"]

        with torch.no_grad():
            next_action = self.target_actor(next_state.actor).tanh()
            next_action = smooth_target_action(
                next_action, noise, self.target_noise, self.target_noise_clip
            )
            next_q = self.target_critic(next_state.critic, next_action)
            target = self.values.target(batch, next_q, self.gamma)

        q = self.critic(state.critic, batch["actions"])
        critic_loss, errors = self.values.loss(q, target, batch.get("weights"))
        self.critic_optimizer.minimize(critic_loss, self.lr)
        metrics = self.critic_metrics(critic_loss, q, errors)

        if train_actor:
            action = self.actor(state.actor).tanh()
            actor_loss = -self.values.q(self.critic(state.critic, action, member=0)).mean()
            self.actor_optimizer.minimize(actor_loss, self.actor_lr)
            metrics["actor_loss"] = actor_loss.detach()

            polyak_update(self.target_critic, self.critic, self.tau)
            polyak_update(self.target_actor, self.actor, self.tau)
        return metrics
