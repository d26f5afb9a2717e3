"""What the settings add to an actor's own loss. Each term takes the loss so far."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from torch import Tensor

from learners.distributions import Distribution
from learners.interface import Batch, Head, Metrics, UnusablePartError
from learners.settings import Settings

DEMOS = "demos"  # a batch's column that is 1 for demonstrated rows, in a run that has any
MIN_VALUE = 1e-3  # a new critic's values may all be near 0


class Acted(NamedTuple):
    batch: Batch
    distribution: Distribution
    outputs: Tensor  # of the actor's network
    values: Tensor  # [batch], the Q-values in the loss


Term: TypeAlias = Callable[[Tensor, Acted], tuple[Tensor, Metrics]]


def actor_terms(settings: Settings, head: Head) -> list[Term]:
    weights = {
        saturation: settings.saturation_weight * (head == "deterministic"),
        cloning: settings.bc_weight,
    }
    return [partial(term, weight) for term, weight in weights.items() if weight]


def require_terms(settings: Settings, batch: Batch, metrics: Metrics) -> None:
    """A subclass that writes the actor's loss anew would drop them in silence."""
    if settings.bc_weight and DEMOS in batch and "bc_loss" not in metrics:
        raise UnusablePartError(
            "its actor's loss leaves out algo.bc_weight. Build on the loss and the metrics of "
            "super().compute_actor_loss, or set algo.bc_weight=0"
        )


def saturation(weight: float, loss: Tensor, acted: Acted) -> tuple[Tensor, Metrics]:
    """Where tanh is flat, Q cannot pull an action back."""
    return loss + weight * acted.outputs.square().mean(), {}


def cloning(weight: float, loss: Tensor, acted: Acted) -> tuple[Tensor, Metrics]:
    """loss / mean|values| + weight * the mean error of the demonstrated rows.

    This is equation 5 of Fujimoto and Gu 2021 (arXiv:2106.06860) over its alpha, so a weight of
    0.4 is its alpha of 2.5.
    """
    if (shown := acted.batch.get(DEMOS)) is None:
        return loss, {}
    errors = acted.distribution.errors(acted.outputs, acted.batch["actions"])
    bc_loss = (shown * errors).sum() / shown.sum().clamp(min=1)
    scale = acted.values.detach().abs().mean().clamp(min=MIN_VALUE)
    return loss / scale + weight * bc_loss, {"bc_loss": bc_loss}
