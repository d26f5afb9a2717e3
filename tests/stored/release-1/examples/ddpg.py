"""DDPG (Lillicrap et al. 2016) as a learner of your own. From the repository's root:

offpolicy train pendulum algo.name=examples.ddpg:DDPG algo.kwargs.actor_lr=5e-4
"""

import copy
from itertools import pairwise

import torch
from torch import nn

from offpolicy import bootstrap_mask


def mlp(*sizes):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Actor(nn.Module):
    """Collectors pass standard normal noise. Evaluation and export pass none."""

    def __init__(self, obs_dim, action_dim, settings):
        super().__init__()
        self.net = mlp(obs_dim, *settings.hidden, action_dim)
        self.noise_scale = settings.exploration_noise

    def forward(self, obs, noise=None):
        action = self.net(obs).tanh()
        return action if noise is None else (action + self.noise_scale * noise).clamp(-1, 1)


class DDPG:
    def __init__(self, spaces, settings, device, actor_lr=1e-3):
        (obs_dim,) = spaces.actor[0].shape
        self.settings = settings
        self.actor = Actor(obs_dim, spaces.action_dim, settings)
        self.critic = mlp(obs_dim + spaces.action_dim, *settings.hidden, 1)
        self.online = nn.ModuleList([self.actor, self.critic]).to(device)
        self.targets = copy.deepcopy(self.online).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), actor_lr)
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), settings.lr)

    def update(self, batch):
        obs, next_obs = batch["obs"], batch["next_obs"]
        target_actor, target_critic = self.targets
        discounts = batch.get("discounts", self.settings.gamma)  # n-step batches bring their own
        mask = bootstrap_mask(batch["dones"], batch["truncated"])
        next_q = value(target_critic, next_obs, target_actor(next_obs))
        errors = (
            value(self.critic, obs, batch["actions"]) - batch["rewards"] - discounts * mask * next_q
        )

        critic_loss = (batch.get("weights", 1.0) * errors.square()).mean()
        minimize(self.critic_optimizer, critic_loss)
        actor_loss = -value(self.critic, obs, self.actor(obs)).mean()
        minimize(self.actor_optimizer, actor_loss)
        for target, online in zip(self.targets.parameters(), self.online.parameters(), strict=True):
            target.lerp_(online.detach(), self.settings.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "errors": errors.abs()}

    def policy(self):
        return self.actor

    def state_dict(self):
        names = ("online", "targets", "actor_optimizer", "critic_optimizer")
        return {name: getattr(self, name).state_dict() for name in names}

    def load_state_dict(self, state):
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


def value(critic, obs, actions):
    return critic(torch.cat([obs, actions], dim=1)).squeeze(1)


def minimize(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
