"""SAC for discrete actions, with exact expectations (Christodoulou 2019, arXiv:1910.07207)."""

import math

import torch

from learners.actor_critic import ActorCritic
from learners.interface import Batch, Metrics
from learners.losses.temperature import Temperature
from learners.optim import polyak_update

# The paper's 0.98 of the largest entropy holds the policy close to uniform for good.
ENTROPY_SHARE = 0.5


class DiscreteSAC(ActorCritic):
    head = "categorical"
    noise_draws = 0

    def build(self) -> None:
        entropy = ENTROPY_SHARE * math.log(self.spaces.action_dim)
        self.temperature = Temperature(self.settings, default_entropy=entropy)

    def step(self, batch: Batch, train_actor: bool) -> Metrics:
        state, next_state = self.states(batch)
        alpha = self.temperature.alpha()

        with torch.no_grad():
            next_log_probs = self.actor(next_state.actor).log_softmax(-1)
            members, fitted = batch.get("members"), (state.critic, None)
            next_q = self.target_critic(next_state.critic, member=members, beside=fitted)
            bonus = -alpha * next_log_probs if self.settings.entropy_backup else 0.0
            next_value = (next_log_probs.exp() * (self.values.joint_q(next_q) + bonus)).sum(-1)
            target = self.values.bootstrap(batch, next_value, self.gamma)

        every_q = self.critic(state.critic, beside=(next_state.critic, None))
        taken = batch["actions"][None, :, None].expand(len(every_q), -1, 1)
        q = every_q.gather(-1, taken).squeeze(-1)
        squared_error, errors = self.values.loss(q, target, batch.get("weights"))
        critic_loss = 0.5 * squared_error
        self.critic_optimizer.minimize(critic_loss, self.lr)
        metrics = self.critic_metrics(critic_loss, q, errors)

        if train_actor:
            log_probs = self.actor(state.actor).log_softmax(-1)
            probs = log_probs.exp()
            value = self.values.actor_q(every_q.detach())
            actor_loss = (probs * (alpha * log_probs - value)).sum(-1).mean()
            expected = (probs * value).sum(-1)
            actor_loss, cloning = self.add_cloning(actor_loss, expected, log_probs, batch)
            metrics |= {name: loss.detach() for name, loss in cloning.items()}
            self.actor_optimizer.minimize(actor_loss, self.actor_lr)
            entropy = -(probs * log_probs).detach().sum(-1).mean()
            self.temperature.tune(entropy, self.lr)
            metrics |= {"actor_loss": actor_loss.detach(), "entropy": entropy, "ent_coef": alpha}

        polyak_update(self.target_critic, self.critic, self.averaging_period.rate(self.tau))
        return metrics
