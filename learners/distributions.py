"""What an actor's outputs mean: how actions are drawn, scored, and shown to the critics.

Actions have the form in which they are stored, and all noise is given. For choices, the critics
have an output for each *option* of one choice, so that the expectation over it is exact.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from learners.interface import IMPOSSIBLE, LOG_STD_RANGE, Head, Spaces

# Christodoulou's 0.98 of the largest entropy holds a policy close to uniform for good.
ENTROPY_SHARE = 0.5


class Draw(NamedTuple):
    actions: Tensor
    log_probs: tuple[Tensor, ...]  # [batch] for each part; of choices, the expected one
    weights: Tensor | None = None  # [options, batch]

    def expected(self, values: Tensor) -> Tensor:
        """Over the options, of [options, batch] or [options, batch, atoms]."""
        if self.weights is None:
            return values
        return (values * (self.weights if values.ndim == 2 else self.weights[..., None])).sum(0)


class Distribution(nn.Module):
    """As it stands, it serves actions that are continuous throughout."""

    entropy_targets: tuple[float, ...]  # the default for each part

    def __init__(self, dim: int, outputs: int, critic_inputs: int, critic_outputs: int = 1) -> None:
        super().__init__()
        self.dim, self.outputs = dim, outputs  # the first outputs are the continuous actions' means
        self.critic_inputs, self.critic_outputs = critic_inputs, critic_outputs

    def act(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """With a collector's noise, or deterministically."""
        raise NotImplementedError

    def draw(self, outputs: Tensor, noise: Tensor) -> Draw:
        """With standard normal noise [batch, action_dim]."""
        return Draw(self.act(outputs, noise), ())

    def encode(self, actions: Tensor) -> Tensor | None:
        """The critics' inputs."""
        return actions

    def by_option(self, outputs: Tensor) -> Tensor:
        """From the critics' [..., batch, outputs] to [..., options, batch, atoms], if any."""
        return outputs

    def taken(self, by_option: Tensor, actions: Tensor) -> Tensor:
        """[..., batch, atoms]."""
        return by_option

    def errors(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """How far the policy is from these actions, for each row."""
        return (self.act(outputs) - actions).square().mean(-1)

    def moves(self, outputs: Tensor) -> Tensor:
        """The continuous actions, without noise."""
        return outputs[:, : self.dim].tanh()

    def quiet_outputs(self, spread: float) -> Tensor:
        """Those of a policy that stays around the middle of each range, and chooses evenly."""
        outputs = torch.zeros(self.outputs)
        outputs[self.dim : 2 * self.dim] = math.log(spread)
        return outputs

    def entropy_at(self, spread: float) -> float:
        """Of the continuous actions, as a Gaussian with that standard deviation."""
        return self.dim * math.log(spread * math.sqrt(2 * math.pi * math.e))


class Deterministic(Distribution):
    def __init__(self, dim: int, exploration_noise: float) -> None:
        super().__init__(dim, dim, dim)
        self.exploration_noise = exploration_noise

    def act(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            return outputs.tanh()
        return (outputs.tanh() + self.exploration_noise * noise).clamp(-1.0, 1.0)


class Gaussian(Distribution):
    def __init__(self, dim: int) -> None:
        super().__init__(dim, 2 * dim, dim)
        self.entropy_targets = (-dim,)

    def act(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            return outputs.chunk(2, dim=-1)[0].tanh()
        return squashed_gaussian(outputs, noise)[0]

    def draw(self, outputs: Tensor, noise: Tensor) -> Draw:
        actions, log_prob = squashed_gaussian(outputs, noise)
        return Draw(actions, (log_prob,))


class Categorical(Distribution):
    """One choice, stored as its index (Christodoulou 2019, arXiv:1910.07207)."""

    def __init__(self, count: int) -> None:
        super().__init__(0, count, 0, count)
        self.entropy_targets = (ENTROPY_SHARE * math.log(count),)

    def act(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """The noise is Gumbel."""
        return (outputs if noise is None else outputs + noise).argmax(-1)

    def draw(self, outputs: Tensor, noise: Tensor) -> Draw:
        log_probs = outputs.log_softmax(-1)
        probs = log_probs.exp()
        return Draw(_quantile(probs, noise[:, 0]), ((probs * log_probs).sum(-1),), probs.T)

    def encode(self, actions: Tensor) -> None:
        return None

    def by_option(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, (self.outputs, -1)).movedim(-2, -3)

    def taken(self, by_option: Tensor, actions: Tensor) -> Tensor:
        return (by_option * _one_hot(actions, self.outputs).T[..., None]).sum(-3)

    def errors(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * _one_hot(actions, self.outputs)).sum(-1)


class Mixed(Distribution):
    """Independent choices, beside any Gaussian dimensions. Each is stored evenly spaced in [-1, 1].

    The rows of a batch take turns at which choice is *open*. The critics get the other choices as
    inputs, so one pass serves any number of choices, however they bear on each other.
    """

    counts: Tensor
    order: Tensor  # the continuous dimensions, and then the choices
    places: Tensor  # its inverse

    def __init__(self, choices: tuple[int, ...]) -> None:
        counts = [count for count in choices if count]
        dim, slots = len(choices) - len(counts), len(counts) * max(counts)
        super().__init__(dim, 2 * dim + slots, dim + slots * (len(counts) > 1), slots)
        self.choices, self.options = len(counts), max(counts)
        entropy = ENTROPY_SHARE * sum(map(math.log, counts))
        self.entropy_targets = (-dim, entropy) if dim else (entropy,)
        order = sorted(range(len(choices)), key=lambda index: choices[index] > 0)
        places = sorted(range(len(order)), key=order.__getitem__)
        for name, values in {"counts": counts, "order": order, "places": places}.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def extra_repr(self) -> str:
        """The compile cache tells steps apart by this."""
        return f"dim={self.dim}, choices={self.choices}, options={self.options}"

    def act(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is not None:
            return self.draw(outputs, noise).actions
        return self._joined(self.moves(outputs), self._logits(outputs).argmax(-1))

    def draw(self, outputs: Tensor, noise: Tensor) -> Draw:
        moves, log_prob = squashed_gaussian(outputs[:, : 2 * self.dim], noise[:, : self.dim])
        log_probs = self._logits(outputs).log_softmax(-1)
        probs = log_probs.exp()
        indices = _quantile(probs, noise[:, self.dim :]).minimum(self.counts - 1)
        expected = (probs * log_probs).sum((1, 2))
        opened = (probs * self._is_open(outputs)).sum(1).T
        # A choice is open in only its share of the rows, so its gradient there stands for them all.
        weights = opened.detach() + self.choices * (opened - opened.detach())
        parts = (log_prob, expected) if self.dim else (expected,)
        return Draw(self._joined(moves, indices), parts, weights)

    def encode(self, actions: Tensor) -> Tensor | None:
        moves, codes = self._split(actions)
        if self.choices == 1:
            return moves if self.dim else None
        return torch.cat([moves, (codes * (1 - self._is_open(actions))).flatten(1)], dim=1)

    def by_option(self, outputs: Tensor) -> Tensor:
        each = outputs.unflatten(-1, (self.choices, -1))
        opened = (each * self._is_open(outputs.movedim(-2, 0))).sum(-2)
        return opened.unflatten(-1, (self.options, -1)).movedim(-2, -3)

    def taken(self, by_option: Tensor, actions: Tensor) -> Tensor:
        code = (self._split(actions)[1] * self._is_open(actions)).sum(1)
        return (by_option * code.T[..., None]).sum(-3)

    def errors(self, outputs: Tensor, actions: Tensor) -> Tensor:
        moves, codes = self._split(actions)
        squares = (self.moves(outputs) - moves).square().sum(1)
        surprises = -(self._logits(outputs).log_softmax(-1) * codes).sum((1, 2))
        return (squares + surprises) / actions.shape[1]

    def _logits(self, outputs: Tensor) -> Tensor:
        """[batch, choices, options]."""
        logits = outputs[:, 2 * self.dim :].unflatten(1, (self.choices, self.options))
        exists = torch.arange(self.options, device=outputs.device) < self.counts[:, None]
        return logits.where(exists, IMPOSSIBLE)

    def _is_open(self, rows: Tensor) -> Tensor:
        """[batch, choices, 1]."""
        turns = torch.arange(len(rows), device=rows.device) % self.choices
        return _one_hot(turns, self.choices)[..., None]

    def _joined(self, moves: Tensor, indices: Tensor) -> Tensor:
        values = 2 * indices / (self.counts - 1).clamp(min=1) - 1
        return torch.cat([moves, values], dim=1).index_select(1, self.places)

    def _split(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The continuous dimensions, and the choices as one-hot codes."""
        moves, values = actions.index_select(1, self.order).split([self.dim, self.choices], dim=1)
        return moves, _one_hot(((values + 1) / 2 * (self.counts - 1)).round(), self.options)


def distribution_for(spaces: Spaces, head: Head, exploration_noise: float) -> Distribution:
    if spaces.discrete:
        return Categorical(spaces.action_dim)
    if spaces.choices:
        return Mixed(spaces.choices)
    if head == "deterministic":
        return Deterministic(spaces.action_dim, exploration_noise)
    return Gaussian(spaces.action_dim)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [batch, dim] and log-probabilities [batch] (Haarnoja et al. 2018, appendix C).

    outputs is [batch, 2 * dim], means and then log standard deviations; noise is standard normal.
    """
    mean, log_std = outputs.chunk(2, dim=-1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    unsquashed = mean + log_std.exp() * noise
    log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
    return unsquashed.tanh(), (log_density - log_slope).sum(-1)


def smooth_target_action(actions: Tensor, noise: Tensor, scale: Tensor, limit: Tensor) -> Tensor:
    """Target policy smoothing (Fujimoto et al. 2018, section 5.3), in units of [-1, 1]."""
    return (actions + torch.clamp(scale * noise, -limit, limit)).clamp(-1.0, 1.0)


def _quantile(probs: Tensor, normal: Tensor) -> Tensor:
    """The index at which the summed probabilities pass the normal number's own."""
    share = (1 + torch.erf(normal / math.sqrt(2))) / 2
    return (probs.cumsum(-1)[..., :-1] < share[..., None]).sum(-1)


def _one_hot(indices: Tensor, count: int) -> Tensor:
    """Torch's own reads the indices on the host, to check them."""
    return (indices[..., None] == torch.arange(count, device=indices.device)).float()
