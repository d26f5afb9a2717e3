"""Bootstrap targets and the critics' loss, as pure functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from learners.interface import Batch


def bootstrap_mask(dones: Any, truncated: Any) -> Any:
    """1 where the next state's value counts, 0 where the episode terminated.

    `dones` is terminated or truncated. Takes tensors or arrays of one shape, of flags or numbers.
    """
    if dones.shape != truncated.shape:
        raise ValueError(
            f"dones has shape {tuple(dones.shape)} and truncated {tuple(truncated.shape)}; "
            "give them the same shape, or the mask would broadcast"
        )
    return (1.0 - 1.0 * dones + 1.0 * truncated).clip(0.0, 1.0)


def td_target(batch: Batch, next_value: Tensor, gamma: Tensor | float) -> Tensor:
    """r + gamma * mask * V(s'), all [batch]. An n-step batch brings its own discounts.

    A distribution's next values, and so its targets, are [atoms, batch].
    """
    rewards = batch["rewards"]
    mask = bootstrap_mask(batch["dones"], batch["truncated"])
    if not rewards.shape == mask.shape == next_value.shape[-1:]:
        raise ValueError(
            f"rewards {tuple(rewards.shape)}, dones {tuple(mask.shape)} and next values "
            f"{tuple(next_value.shape)} must all have the shape [batch]"
        )
    return rewards + batch.get("discounts", gamma) * mask * next_value


def project_onto_atoms(returns: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """Share each return's probability between its two nearest atoms (Bellemare et al. 2017).

    returns, probs and the result are [batch, atoms]. Returns beyond the atoms go to the outermost.
    """
    last = len(atoms) - 1
    position = ((returns - atoms[0]) / (atoms[-1] - atoms[0]) * last).clamp(0, last)
    below = position.long().clamp(0, last - 1)  # a NaN must reach the loss, not an index
    upper = probs * (position - below)
    shares = probs.new_zeros(probs.shape).scatter_add(1, below, probs - upper)
    return shares.scatter_add(1, below + 1, upper)


def squared_error_loss(q: Tensor, target: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """The sum of the critics' mean squared errors, and each row's mean absolute error.

    q is [critics, batch]; target and the importance weights (Schaul et al. 2016) are [batch].
    """
    error = q - target
    squared = error.square() if weights is None else weights * error.square()
    return squared.mean(1).sum(), error.detach().abs().mean(0)
