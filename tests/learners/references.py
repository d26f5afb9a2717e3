"""SAC, TD3, and SAC with choices, as their papers state them, in plain torch.

They share no code with ours. They take only its first weights, and the same batch and noise.
"""

import copy
import math
import warnings
from dataclasses import replace

import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.optim.lr_scheduler import ConstantLR, CosineAnnealingLR, LinearLR

RUN_LENGTH = 6  # in updates


class Added(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Block(Added):
    """Lee et al. 2025, arXiv:2410.09754, section 4, with no gain in the normalisation."""

    def __init__(self, widen, narrow):
        super().__init__(norm_before(widen), widen, nn.ReLU(), narrow)


def norm_before(linear):
    return nn.LayerNorm(linear.in_features, elementwise_affine=False)


def linear_of(dense, member):
    weight, bias = (x if member is None else x[member] for x in (dense.weight, dense.bias))
    linear = nn.Linear(*weight.shape)
    linear.load_state_dict({"weight": weight.T, "bias": bias[0]})
    return linear


class BatchNorm(nn.BatchNorm1d):
    """torch's, but its running variance is that of the batch as it is, with no correction."""

    def forward(self, x):
        if not self.training:
            return super().forward(x)
        self.running_mean.lerp_(x.detach().mean(0), 0.1)
        self.running_var.lerp_(x.detach().var(0, correction=0), 0.1)
        return nn.functional.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)


def batch_norm_copy(trunk, member):
    layers = []
    for ours in trunk.layers:
        linear = nn.Linear(*ours.weight[member].shape, bias=False)
        linear.load_state_dict({"weight": ours.weight[member].T})
        norm = BatchNorm(linear.out_features, eps=1e-3)
        names = {
            "weight": "gain",
            "bias": "bias",
            "running_mean": "mean",
            "running_var": "variance",
        }
        state = {theirs: getattr(ours, name)[member, 0] for theirs, name in names.items()}
        norm.load_state_dict(state, strict=False)
        layers.append([linear, norm, nn.ReLU()])
    last = linear_of(trunk.last, member)
    if not trunk.residual:
        return nn.Sequential(*(part for layer in layers for part in layer), last)
    blocks = (Added(*a, *b) for a, b in zip(layers[1::2], layers[2::2], strict=True))
    rms = nn.RMSNorm(last.in_features, eps=1e-3, elementwise_affine=False)
    return nn.Sequential(*layers[0][:2], *blocks, rms, last)


def copy_of(network, member=None):
    if type(network.mlp).__name__ == "BatchNormTrunk":
        return batch_norm_copy(network.mlp, member)
    layers = []
    for dense in network.mlp.layers:
        layers += [linear_of(dense, member), nn.ReLU()]
    if type(network.mlp).__name__ == "Residual":
        first, *inner, last = layers[::2]
        return nn.Sequential(first, *map(Block, inner[::2], inner[1::2]), norm_before(last), last)
    return nn.Sequential(*layers[:-1])


def networks_of(learner):
    networks, members = {"actor": copy_of(learner.actor)}, range(learner.settings.critics)
    networks["q"] = nn.ModuleList(copy_of(learner.critic, one) for one in members)
    networks["target_q"] = nn.ModuleList(copy_of(learner.target_critic, one) for one in members)
    if hasattr(learner, "target_actor"):
        networks["target_actor"] = copy_of(learner.target_actor)
    return nn.ModuleDict(networks)


class Reference:
    """With REDQ's draw of critics (Chen et al. 2021, arXiv:2101.05982, algorithm 1)."""

    def __init__(self, learner, **changes):
        self.settings = settings = replace(learner.settings, **changes)
        self.action_dim, self.nets = learner.spaces.action_dim, networks_of(learner)
        self.log_alpha = torch.tensor(math.log(settings.initial_alpha), requires_grad=True)
        self.adams = {
            name: torch.optim.AdamW(
                self.nets[name].parameters(), lr, weight_decay=settings.weight_decay
            )
            for name, lr in (("q", settings.lr), ("actor", settings.actor_lr))
        }
        self.adams["alpha"] = torch.optim.Adam([self.log_alpha], settings.lr)
        self.schedules = [self.schedule(adam) for adam in self.adams.values()]
        self.updates, self.targets_due = 0, False

    def schedule(self, adam):
        share = self.settings.final_lr / self.settings.lr
        if self.settings.lr_schedule == "cosine":
            return CosineAnnealingLR(adam, RUN_LENGTH, share * adam.defaults["lr"])
        if self.settings.lr_schedule == "linear":
            return LinearLR(adam, 1.0, share, RUN_LENGTH)
        return ConstantLR(adam, 1.0)

    def update(self, batch, train_actor):
        self.updates += 1
        self.targets_due |= self.updates % self.settings.target_period == 0
        metrics = self.step(batch, train_actor)
        with warnings.catch_warnings(action="ignore"):  # that the actor has not had a step yet
            for schedule in self.schedules:
                schedule.step()
        return metrics

    def descend(self, name, loss):
        self.adams[name].zero_grad()
        loss.backward()
        if self.settings.max_grad_norm and name in self.nets:
            nn.utils.clip_grad_norm_(self.nets[name].parameters(), self.settings.max_grad_norm)
        self.adams[name].step()
        if name == "q" and self.settings.batch_norm:
            for layer in self.nets.q.modules():
                if isinstance(layer, nn.Linear) and layer.bias is None:
                    layer.weight.data /= layer.weight.data.norm(dim=1, keepdim=True)

    def q(self, critics, obs, action=None):
        if action is None:
            return torch.stack([critic(obs) for critic in critics])
        return torch.stack([one(torch.cat([obs, action], 1))[:, 0] for one in critics])

    def both_q(self, name, batch, next_action):
        """Of the batch and of the next pairs, in one pass (Bhatt et al. 2024, figure 2)."""
        obs = torch.cat([batch["obs"], batch["next_obs"]])
        actions = None if next_action is None else torch.cat([batch["actions"], next_action])
        # The targets' running statistics are averaged, and not taken from batches.
        critics = self.nets.q if name == "q" else copy.deepcopy(self.nets[name])
        return self.q(critics.train(), obs, actions).chunk(2, dim=1)

    def next_q(self, batch, action=None):
        _, q = self.both_q("target_q", batch, action)
        if self.settings.target_critics:
            assert len(set(batch["members"].tolist())) == self.settings.target_critics
            q = q[batch["members"]]
        return q.min(0).values

    def actors_q(self, q):
        return q.mean(0) if self.settings.target_critics else q.min(0).values

    def fit_critics(self, batch, q, next_value, factor):
        terminated = batch["dones"].bool() & ~batch["truncated"].bool()
        y = batch["rewards"] + self.settings.gamma * ~terminated * next_value.detach()
        loss = factor * (batch["weights"] * sum((one - y) ** 2 for one in q)).mean()
        self.descend("q", loss)
        return {"critic_loss": loss, "q": q.mean(), "errors": (q - y).abs().mean(0)}

    def fit_actor(self, batch, loss, q, errors):
        """With TD3+BC's equation 5 (arXiv:2106.06860), whose alpha is 1 / bc_weight."""
        metrics = {}
        if weight := self.settings.bc_weight:
            metrics["bc_loss"] = errors[batch["demos"] == 1].mean()
            loss = weight * (loss / weight / q.abs().mean().detach() + metrics["bc_loss"])
        self.descend("actor", loss)
        return metrics | {"actor_loss": loss}

    @torch.no_grad()
    def average(self, *names):
        tau, self.targets_due = self.settings.tau * self.targets_due, False
        for name in names:
            target, online = self.nets[f"target_{name}"], self.nets[name]
            for key, old in target.state_dict().items():
                if old.is_floating_point():
                    old.copy_(tau * online.state_dict()[key] + (1 - tau) * old)


class SAC(Reference):
    """Haarnoja et al. 2018, arXiv:1812.05905: algorithm 1, and equations 5, 9, 18 and 26."""

    def act(self, obs, noise):
        mean, log_std = self.nets.actor(obs).split(self.action_dim, 1)
        u = mean + log_std.exp() * noise
        density = Normal(mean, log_std.exp()).log_prob(u)
        return u.tanh(), (density + 2 * u.cosh().log()).sum(1)  # 1 - tanh^2 is 1 / cosh^2

    def step(self, batch, train_actor):
        obs, alpha = batch["obs"], self.log_alpha.exp().detach()
        next_action, next_log_pi = self.act(batch["next_obs"], batch["noise"][1])
        next_value = self.next_q(batch, next_action)
        if self.settings.entropy_backup:
            next_value = next_value - alpha * next_log_pi
        q, _ = self.both_q("q", batch, next_action.detach())
        metrics = self.fit_critics(batch, q, next_value, 0.5)
        if train_actor:
            action, log_pi = self.act(obs, batch["noise"][0])
            q = self.actors_q(self.q(self.nets.q.eval(), obs, action))
            errors = (self.act(obs, 0.0)[0] - batch["actions"]) ** 2
            metrics |= self.fit_actor(batch, (alpha * log_pi - q).mean(), q, errors)
            # As in the authors' code, the step is taken in log alpha.
            self.descend("alpha", (-self.log_alpha * (log_pi.detach() - self.action_dim)).mean())
            metrics |= {"entropy": -log_pi.mean(), "ent_coef": alpha}
        self.average("q")
        return metrics


class TD3(Reference):
    """Fujimoto et al. 2018, arXiv:1802.09477: algorithm 1."""

    def step(self, batch, train_actor):
        obs, clip = batch["obs"], self.settings.target_noise_clip
        noise = (self.settings.target_noise * batch["noise"][0]).clamp(-clip, clip)
        next_action = (self.nets.target_actor(batch["next_obs"]).tanh() + noise).clamp(-1, 1)
        next_q = self.next_q(batch, next_action)
        q, _ = self.both_q("q", batch, next_action.detach())
        metrics = self.fit_critics(batch, q, next_q, 1.0)
        if train_actor:
            raw = self.nets.actor(obs)
            q = self.q(self.nets.q.eval(), obs, raw.tanh())[0]
            default = {"mlp": 0.0, "residual": 1e-3}[self.settings.network]
            loss = (self.settings.saturation_penalty or default) * (raw**2).mean() - q.mean()
            metrics |= self.fit_actor(batch, loss, q, (raw.tanh() - batch["actions"]) ** 2)
            self.average("q", "actor")
        return metrics


class DiscreteSAC(Reference):
    """Christodoulou 2019, arXiv:1910.07207: equations 10 to 12, with half the largest entropy."""

    def step(self, batch, train_actor):
        obs, alpha = batch["obs"], self.log_alpha.exp().detach()
        next_pi = Categorical(logits=self.nets.actor(batch["next_obs"]))
        next_value = (next_pi.probs * self.next_q(batch)).sum(1)
        if self.settings.entropy_backup:
            next_value = next_value + alpha * next_pi.entropy()
        q, _ = self.both_q("q", batch, None)
        taken = q[:, torch.arange(len(obs)), batch["actions"]]
        metrics = self.fit_critics(batch, taken, next_value, 0.5)
        if train_actor:
            pi = Categorical(logits=self.nets.actor(obs))
            value = (pi.probs * self.actors_q(q).detach()).sum(1)
            loss = -(value + alpha * pi.entropy()).mean()
            metrics |= self.fit_actor(batch, loss, value, -pi.log_prob(batch["actions"]))
            entropy = pi.entropy().mean().detach()
            self.descend("alpha", self.log_alpha * (entropy - math.log(self.action_dim) / 2))
            metrics |= {"entropy": entropy, "ent_coef": alpha}
        self.average("q")
        return metrics


class MixedSAC(Reference):
    """For the actions [one of 3, move, move, one of 2, one of 4], a row at a time.

    Row i has the exact expectation over choice i mod 3, with a sample of the others. Each part has
    its own temperature (Delalleau et al. 2019, arXiv:1912.11077).
    """

    COUNTS, CHOICES, MOVES = (3, 2, 4), (0, 3, 4), slice(1, 3)

    def __init__(self, learner, **changes):
        super().__init__(learner, **changes)
        self.log_beta = self.log_alpha.detach().clone().requires_grad_()
        self.adams["beta"] = torch.optim.Adam([self.log_beta], self.settings.lr)
        self.schedules.append(self.schedule(self.adams["beta"]))

    def policy(self, obs):
        outputs = self.nets.actor(obs)
        logits = [outputs[:, 4 + 4 * d :][:, :count] for d, count in enumerate(self.COUNTS)]
        return Normal(outputs[:, :2], outputs[:, 2:4].exp()), [
            Categorical(logits=x) for x in logits
        ]

    def act(self, obs, noise):
        normal, pis = self.policy(obs)
        u, shares = normal.mean + normal.stddev * noise[:, :2], Normal(0, 1).cdf(noise[:, 2:])
        log_pi = (normal.log_prob(u) + 2 * u.cosh().log()).sum(1)
        indices = [
            torch.searchsorted(pi.probs.cumsum(1), shares[:, d, None].contiguous())[:, 0]
            for d, pi in enumerate(pis)
        ]
        return u.tanh(), indices, log_pi, sum(pi.entropy() for pi in pis), pis

    def inputs(self, obs, moves, indices):
        codes = torch.stack([nn.functional.one_hot(one, 4) for one in indices], 1).float()
        for row in range(len(obs)):
            codes[row, row % 3] = 0
        return torch.cat([obs, moves, codes.flatten(1)], 1)

    def options(self, q):
        """For each row, [critics, the options of its open choice]."""
        return [q[:, row, 4 * (row % 3) :][:, : self.COUNTS[row % 3]] for row in range(q.shape[1])]

    def step(self, batch, train_actor):
        obs, rows, stored = batch["obs"], range(len(batch["obs"])), batch["actions"]
        alpha, beta = self.log_alpha.exp().detach(), self.log_beta.exp().detach()
        taken = [
            ((stored[:, d] + 1) / 2 * (count - 1)).round().long()
            for d, count in zip(self.CHOICES, self.COUNTS, strict=True)
        ]
        moves, indices, log_pi, entropy, pis = self.act(batch["next_obs"], batch["noise"][1])
        pairs = batch | {
            "obs": self.inputs(obs, stored[:, self.MOVES], taken),
            "next_obs": self.inputs(batch["next_obs"], moves.detach(), indices),
        }
        next_q = self.options(self.next_q(pairs)[None])
        next_value = torch.stack([pis[i % 3].probs[i] @ next_q[i][0] for i in rows])
        if self.settings.entropy_backup:
            next_value = next_value - alpha * log_pi + beta * entropy
        q = self.options(self.both_q("q", pairs, None)[0])
        q = torch.stack([q[i][:, taken[i % 3][i]] for i in rows], 1)
        metrics = self.fit_critics(batch, q, next_value, 0.5)
        if train_actor:
            moves, indices, log_pi, entropy, pis = self.act(obs, batch["noise"][0])
            q = self.options(self.q(self.nets.q.eval(), self.inputs(obs, moves, indices)))
            value = torch.stack([pis[i % 3].probs[i] @ self.actors_q(q[i]) for i in rows])
            # The gradient for a choice is that of the rows in which it is open, three times over.
            more = torch.stack([pis[i % 3].probs[i] @ self.actors_q(q[i]).detach() for i in rows])
            loss = (alpha * log_pi - beta * entropy - value - 2 * (more - more.detach())).mean()
            errors = ((self.policy(obs)[0].mean.tanh() - stored[:, self.MOVES]) ** 2).sum(1)
            errors = errors - sum(pi.log_prob(one) for pi, one in zip(pis, taken, strict=True))
            metrics |= self.fit_actor(batch, loss, value, errors / 5)
            self.descend("alpha", (-self.log_alpha * (log_pi.detach() - 2)).mean())
            self.descend("beta", self.log_beta * (entropy.mean().detach() - math.log(24) / 2))
            metrics |= {"entropy": -log_pi.mean(), "ent_coef": alpha}
            metrics |= {"choice_entropy": entropy.mean(), "choice_ent_coef": beta}
        self.average("q")
        return metrics


def reference_for(learner):
    if learner.spaces.choice_count:
        return DiscreteSAC if learner.spaces.discrete else MixedSAC
    return globals()[type(learner).__name__]
