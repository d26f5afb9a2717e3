"""SAC, TD3 and discrete SAC as their papers state them, in plain torch.

They share no code with ours. They take only its first weights, and the same batch and noise.
"""

import math

import torch
from torch import nn
from torch.distributions import Categorical, Normal


def copy_of(network, twin=None):
    layers = []
    for dense in network.mlp.layers:
        weight, bias = (x if twin is None else x[twin] for x in (dense.weight, dense.bias))
        linear = nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": weight.T, "bias": bias[0]})
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def networks_of(learner):
    networks = {"actor": copy_of(learner.actor)}
    for twin in (0, 1):
        networks[f"q{twin + 1}"] = copy_of(learner.critic, twin)
        networks[f"target_q{twin + 1}"] = copy_of(learner.target_critic, twin)
    if hasattr(learner, "target_actor"):
        networks["target_actor"] = copy_of(learner.target_actor)
    return nn.ModuleDict(networks)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Reference:
    def __init__(self, learner):
        self.settings = settings = learner.settings
        self.action_dim, self.nets = learner.spaces.action_dim, networks_of(learner)
        self.log_alpha = torch.tensor(math.log(settings.initial_alpha), requires_grad=True)
        critics = [*self.nets.q1.parameters(), *self.nets.q2.parameters()]
        self.critic_adam = torch.optim.Adam(critics, settings.lr)
        self.actor_adam = torch.optim.Adam(self.nets.actor.parameters(), settings.actor_lr)
        self.alpha_adam = torch.optim.Adam([self.log_alpha], settings.lr)

    def q(self, name, obs, action):
        return self.nets[name](torch.cat([obs, action], 1))[:, 0]

    def fit_critics(self, batch, q1, q2, next_value, factor):
        terminated = batch["dones"].bool() & ~batch["truncated"].bool()
        y = batch["rewards"] + self.settings.gamma * ~terminated * next_value.detach()
        loss = factor * (batch["weights"] * ((q1 - y) ** 2 + (q2 - y) ** 2)).mean()
        descend(self.critic_adam, loss)
        errors = ((q1 - y).abs() + (q2 - y).abs()) / 2
        return {"critic_loss": loss, "q": (q1 + q2).mean() / 2, "errors": errors}

    @torch.no_grad()
    def average(self, *names):
        tau = self.settings.tau
        for name in names:
            target, online = self.nets[f"target_{name}"], self.nets[name]
            for old, new in zip(target.parameters(), online.parameters(), strict=True):
                old.copy_(tau * new + (1 - tau) * old)


class SAC(Reference):
    """Haarnoja et al. 2018, arXiv:1812.05905: algorithm 1, and equations 5, 9, 18 and 26."""

    def act(self, obs, noise):
        mean, log_std = self.nets.actor(obs).split(self.action_dim, 1)
        u = mean + log_std.exp() * noise
        density = Normal(mean, log_std.exp()).log_prob(u)
        return u.tanh(), (density - (1 - u.tanh() ** 2).log()).sum(1)

    def update(self, batch, train_actor):
        obs, next_obs, alpha = batch["obs"], batch["next_obs"], self.log_alpha.exp().detach()
        next_action, next_log_pi = self.act(next_obs, batch["noise"][1])
        next_q = torch.min(*(self.q(f"target_q{i}", next_obs, next_action) for i in (1, 2)))
        q1, q2 = (self.q(name, obs, batch["actions"]) for name in ("q1", "q2"))
        metrics = self.fit_critics(batch, q1, q2, next_q - alpha * next_log_pi, 0.5)
        if train_actor:
            action, log_pi = self.act(obs, batch["noise"][0])
            q = torch.min(self.q("q1", obs, action), self.q("q2", obs, action))
            descend(self.actor_adam, loss := (alpha * log_pi - q).mean())
            # As in the authors' code, the step is taken in log alpha.
            descend(self.alpha_adam, (-self.log_alpha * (log_pi.detach() - self.action_dim)).mean())
            metrics |= {"actor_loss": loss, "entropy": -log_pi.mean(), "ent_coef": alpha}
        self.average("q1", "q2")
        return metrics


class TD3(Reference):
    """Fujimoto et al. 2018, arXiv:1802.09477: algorithm 1."""

    def update(self, batch, train_actor):
        obs, next_obs, clip = batch["obs"], batch["next_obs"], self.settings.target_noise_clip
        noise = (self.settings.target_noise * batch["noise"][0]).clamp(-clip, clip)
        next_action = (self.nets.target_actor(next_obs).tanh() + noise).clamp(-1, 1)
        next_q = torch.min(*(self.q(f"target_q{i}", next_obs, next_action) for i in (1, 2)))
        q1, q2 = (self.q(name, obs, batch["actions"]) for name in ("q1", "q2"))
        metrics = self.fit_critics(batch, q1, q2, next_q, 1.0)
        if train_actor:
            metrics["actor_loss"] = -self.q("q1", obs, self.nets.actor(obs).tanh()).mean()
            descend(self.actor_adam, metrics["actor_loss"])
            self.average("q1", "q2", "actor")
        return metrics


class DiscreteSAC(Reference):
    """Christodoulou 2019, arXiv:1910.07207: equations 10 to 12, with half the largest entropy."""

    def update(self, batch, train_actor):
        nets, obs, next_obs = self.nets, batch["obs"], batch["next_obs"]
        alpha, next_pi = self.log_alpha.exp().detach(), Categorical(logits=nets.actor(next_obs))
        next_q = torch.min(nets.target_q1(next_obs), nets.target_q2(next_obs))
        next_value = (next_pi.probs * next_q).sum(1) + alpha * next_pi.entropy()
        q1, q2, taken = nets.q1(obs), nets.q2(obs), (torch.arange(len(obs)), batch["actions"])
        metrics = self.fit_critics(batch, q1[taken], q2[taken], next_value, 0.5)
        if train_actor:
            pi = Categorical(logits=nets.actor(obs))
            value = (pi.probs * torch.min(q1, q2).detach()).sum(1)
            descend(self.actor_adam, loss := -(value + alpha * pi.entropy()).mean())
            entropy = pi.entropy().mean().detach()
            descend(self.alpha_adam, self.log_alpha * (entropy - math.log(self.action_dim) / 2))
            metrics |= {"actor_loss": loss, "entropy": entropy, "ent_coef": alpha}
        self.average("q1", "q2")
        return metrics
