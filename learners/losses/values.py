"""What the critics' outputs mean: a number each, or a distribution over returns.

Outputs are [critics, batch], or [critics, batch, atoms]; everything else is [batch]. With
choices, the next outputs also have options before the batch, which `expected` takes away.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from learners.interface import Batch, Metrics
from learners.losses.reward_scale import RewardNormalizer
from learners.losses.targets import project_onto_atoms, squared_error_loss, td_target
from learners.settings import Settings


def _as_it_is(values: Tensor) -> Tensor:
    return values


class ScalarValues(nn.Module):
    pessimism: Tensor
    clipped_share: Tensor | None  # of the last targets, if anything can clip them

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.register_buffer("pessimism", torch.tensor(float(settings.pessimism)), persistent=False)
        self.normalizer = RewardNormalizer(settings.gamma) if settings.normalize_rewards else None
        share = torch.zeros(()) if settings.normalize_rewards or settings.atoms else None
        self.register_buffer("clipped_share", share, persistent=False)
        self.draws_critics = bool(settings.drawn_critics)

    def q(self, outputs: Tensor) -> Tensor:
        return outputs

    def bootstrap(self, batch: Batch, next_value: Tensor, gamma: Tensor) -> Tensor:
        if self.normalizer is not None:
            batch = {**batch, "rewards": self.normalizer(batch["rewards"])}
            self._note_clipped(batch["rewards"].abs() >= self.normalizer.limit)
        return td_target(batch, next_value, gamma)

    def joint_q(self, outputs: Tensor) -> Tensor:
        """The critics' minimum (Fujimoto et al. 2018), or with less pessimism nearer the mean."""
        q = self.q(outputs)
        return q.mean(0).lerp(q.amin(0), self.pessimism)

    def actor_q(self, outputs: Tensor) -> Tensor:
        """What SAC's actor maximises. Where targets draw critics, the mean (Chen et al. 2021)."""
        return self.q(outputs).mean(0) if self.draws_critics else self.joint_q(outputs)

    def target(
        self,
        batch: Batch,
        next_outputs: Tensor,
        gamma: Tensor,
        bonus: Tensor | float = 0.0,
        expected: Callable[[Tensor], Tensor] = _as_it_is,
    ) -> Tensor:
        """r + gamma * (Q(s', a') + bonus)."""
        return self.bootstrap(batch, expected(self.joint_q(next_outputs)) + bonus, gamma)

    def loss(
        self, outputs: Tensor, target: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The sum of the critics' losses, and each row's absolute error."""
        return squared_error_loss(outputs, target, weights)

    def metrics(self, outputs: Tensor, errors: Tensor) -> Metrics:
        metrics = {"q": self.q(outputs.detach()).mean(), "errors": errors}
        if self.clipped_share is not None:
            metrics["clipped_share"] = self.clipped_share.clone()
        return metrics

    def _note_clipped(self, by_row: Tensor) -> None:
        assert self.clipped_share is not None
        self.clipped_share.copy_(by_row.detach().float().mean())


class CategoricalValues(ScalarValues):
    """Logits over evenly spaced returns, learnt by cross-entropy (Bellemare et al. 2017)."""

    atoms: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        atoms = torch.linspace(-settings.value_limit, settings.value_limit, settings.atoms)
        self.register_buffer("atoms", atoms, persistent=False)

    def q(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.atoms).sum(-1)

    def target(
        self,
        batch: Batch,
        next_outputs: Tensor,
        gamma: Tensor,
        bonus: Tensor | float = 0.0,
        expected: Callable[[Tensor], Tensor] = _as_it_is,
    ) -> Tensor:
        """Probabilities [batch, atoms]. The critics are mixed so that the mean is `joint_q`."""
        probs = next_outputs.softmax(-1)
        q = (probs * self.atoms).sum(-1)
        lowest = probs[0]
        for index in range(1, len(q)):
            lowest = torch.where((q[:index].amin(0) <= q[index])[..., None], lowest, probs[index])
        next_values = self.atoms[:, None].expand(-1, q.shape[-1]) + bonus
        returns = self.bootstrap(batch, next_values, gamma).T
        mixed = expected(probs.mean(0).lerp(lowest, self.pessimism))
        self._note_clipped((mixed * (returns.abs() > self.atoms[-1])).sum(-1))
        return project_onto_atoms(returns, mixed, self.atoms)

    def loss(
        self, outputs: Tensor, target: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        losses = -(target * outputs.log_softmax(-1)).sum(-1)
        errors = self.q(outputs.detach()) - (target * self.atoms).sum(-1)
        return (losses if weights is None else weights * losses).mean(1).sum(), errors.abs().mean(0)
