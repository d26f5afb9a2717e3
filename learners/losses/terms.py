"""What the settings add to an actor's own loss. Each term takes the loss so far."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from torch import Tensor

from learners.distributions import Distribution
from learners.interface import Batch, Head, Metrics, UnusablePartError
from learners.settings import Settings

DEMOS = "demos"  # a batch's column that is 1 for demonstrated rows, in a run that has any
ONE_STEP = "one_step"  # with n-step returns, 1 for the rows whose next state follows at once
MIN_VALUE = 1e-3  # a new critic's values may all be near 0


class Acted(NamedTuple):
    batch: Batch
    distribution: Distribution
    outputs: Tensor  # of the actor's network
    values: Tensor  # [batch], the Q-values in the loss
    next_outputs: Callable[[], Tensor]


Term: TypeAlias = Callable[[Tensor, Acted], tuple[Tensor, Metrics]]


def actor_terms(settings: Settings, head: Head) -> list[Term]:
    weights = {
        saturation: settings.saturation_weight * (head == "deterministic"),
        cloning: settings.bc_weight,
        smoothness: settings.smoothness,
    }
    return [partial(term, weight) for term, weight in weights.items() if weight]


def require_terms(settings: Settings, batch: Batch, metrics: Metrics) -> None:
    """A subclass that writes the actor's loss anew would drop them in silence."""
    wanted = {"bc_weight": "bc_loss"} if DEMOS in batch else {}
    for key, metric in (wanted | {"smoothness": "roughness"}).items():
        if getattr(settings, key) and metric not in metrics:
            raise UnusablePartError(
                f"its actor's loss leaves out algo.{key}. Build on the loss and the metrics of "
                f"super().compute_actor_loss, or set algo.{key}=0"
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


def smoothness(weight: float, loss: Tensor, acted: Acted) -> tuple[Tensor, Metrics]:
    """The mean squared change between successive actions, as in CAPS (Mysore et al. 2021).

    Only rows of one step count: over two, an action that jitters back and forth has not changed.
    """
    moves = acted.distribution.moves
    change = (moves(acted.next_outputs()) - moves(acted.outputs)).square().mean(-1)
    counted = acted.batch.get(ONE_STEP, change.new_ones(len(change)))
    roughness = (counted * change).sum() / counted.sum().clamp(min=1)
    return loss + weight * roughness, {"roughness": roughness}
