"""Modules and subclasses as users write them, good and bad."""

import math
import random

import numpy as np
import torch
from torch import nn

from offpolicy import SAC, TD3


class Wide(nn.Sequential):
    """With running statistics, an activation in place, and a layer that it never uses."""

    def __init__(self, inputs, outputs, hidden):
        layers = nn.ELU(inplace=True), nn.Linear(inputs, hidden[0]), nn.BatchNorm1d(hidden[0])
        super().__init__(*layers, nn.Tanh(), nn.Linear(hidden[0], outputs))
        self[1].spare = nn.Linear(2, 2)


class Plain(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)


class Squeezed(Plain):
    def forward(self, x):
        return super().forward(x).squeeze(-1)


class WithDropout(Plain):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.1, self.training))


class Counting(Plain):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


class Unstorable(Plain):
    def get_extra_state(self):
        return np.ones(2)

    def set_extra_state(self, state):
        pass


class Unregistered(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.frequencies = torch.randn(*shape, 4)

    def forward(self, obs):
        return (obs @ self.frequencies).sin()


class InAList(Plain):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.layers = [nn.Linear(inputs, inputs)]

    def forward(self, x):
        return super().forward(self.layers[0](x))


class Recurrent(nn.GRU):
    def __init__(self, shape):
        super().__init__(*shape, 4)


class EveryPart(nn.Module):
    """A frozen convolution for each image, and a lazy layer over all."""

    def __init__(self, shapes):
        super().__init__()
        self.shapes = shapes if isinstance(shapes, dict) else {"": shapes}
        channels = [shape[0] for shape in self.shapes.values() if len(shape) == 3]
        self.frozen = nn.Conv2d(*channels or [1], 2, 3, stride=4).requires_grad_(False)
        self.summary = nn.LazyLinear(5)

    def forward(self, obs):
        obs = obs if isinstance(obs, dict) else {"": obs}
        assert {name: tuple(x.shape[1:]) for name, x in obs.items()} == self.shapes
        columns = [(self.frozen(x) if x.ndim == 4 else x).flatten(1) for x in obs.values()]
        return self.summary(torch.cat(columns, dim=1))


class Pretrained(nn.Sequential):
    """As a ResNet is built, frozen, and with a head that is trained."""

    def __init__(self, shape):
        layers = nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4, affine=False), nn.Dropout()
        backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        super().__init__(backbone.requires_grad_(False), nn.Linear(4, 4), nn.BatchNorm1d(4))


class Cautious(TD3):
    """It changes the target and the critics' loss, with noise and a schedule of its own."""

    noise_draws = TD3.noise_draws + 1

    def __init__(self, spaces, settings, device):
        super().__init__(spaces, settings, device)
        self.register_buffer("weight", torch.ones(()))

    def set_progress(self, progress):
        super().set_progress(progress)
        self.weight.fill_(1 - progress)

    def compute_target(self, batch, state, next_state):
        return super().compute_target(batch, state, next_state).clamp(max=0)

    def compute_critic_loss(self, batch, state, next_state, target):
        loss, metrics = super().compute_critic_loss(batch, state, next_state, target)
        elsewhere = self.q_values(state, batch["noise"][-1].tanh()).mean()
        return loss + self.weight * elsewhere, metrics | {"weight": self.weight}


class OwnStep(TD3):
    def step(self, batch, train_actor):
        return super().step(batch, train_actor)


class OwnTarget(SAC):
    def compute_target(self, batch, state, next_state):
        next_q = self.target_q_values(next_state, self.policy_actions(next_state)).mean(0)
        return batch["rewards"] + self.gamma * next_q


class Extended(Plain):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.gain = nn.Parameter(torch.ones(outputs))

    def forward(self, x):
        return self.gain * super().forward(x)


class Weighted(SAC):
    def weight(self, loss):
        return 1.0

    def compute_actor_loss(self, batch, state, next_state):
        loss, metrics = super().compute_actor_loss(batch, state, next_state)
        return self.weight(loss) * loss, metrics


class DrawsInTorch(Weighted):
    def weight(self, loss):
        return torch.rand(())


class DrawsInPython(Weighted):
    def weight(self, loss):
        return random.random()


class DrawsFromItsOwn(Weighted):
    generator = np.random.default_rng(0)

    def weight(self, loss):
        return self.generator.random()


class ReadsAValue(Weighted):
    def weight(self, loss):
        return 2.0 if loss > 0 else 1.0


class ReadsTheCount(Weighted):
    def weight(self, loss):
        return 2.0 if self.updates % 1000 == 500 else 1.0


class AnnealsInPython(Weighted):
    left = 1.0

    def set_progress(self, progress):
        self.left = math.cos(progress)

    def weight(self, loss):
        return self.left


class AssignsABuffer(Weighted):
    def build(self):
        super().build()
        self.register_buffer("average", torch.ones(()))

    def weight(self, loss):
        self.average = 0.9 * self.average + 0.1 * loss.detach().abs()
        return 1 / self.average


class Untrained(Weighted):
    def build(self):
        super().build()
        self.extra = nn.Linear(2, 2)


class LogsRows(SAC):
    def compute_actor_loss(self, batch, state, next_state):
        loss, metrics = super().compute_actor_loss(batch, state, next_state)
        return loss, metrics | {"paid": batch["rewards"]}


class LossByRow(SAC):
    def compute_actor_loss(self, batch, state, next_state):
        loss, metrics = super().compute_actor_loss(batch, state, next_state)
        return loss + self.policy_actions(state).square().sum(-1), metrics


class LossAlone(SAC):
    def compute_critic_loss(self, *given):
        return super().compute_critic_loss(*given)[0]


class DetachedLoss(SAC):
    def compute_actor_loss(self, *given):
        loss, metrics = super().compute_actor_loss(*given)
        return loss.detach(), metrics


class TargetColumn(SAC):
    def compute_target(self, *given):
        return super().compute_target(*given)[:, None]


class OwnCriticLoss(SAC):
    def compute_critic_loss(self, batch, state, next_state, target):
        errors = self.q_values(state, batch["actions"]) - target
        return errors.square().mean(), {"errors": errors.abs().mean(0)}


class Misspelt(SAC):
    def compute_target(self, batch, state, next_state):
        return batch["reward"]
