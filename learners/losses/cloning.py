"""Behaviour cloning beside an actor's own loss (Fujimoto and Gu 2021, arXiv:2106.06860)."""

from torch import Tensor

from learners.interface import Metrics

MIN_VALUE = 1e-3  # a new critic's values may all be near 0


def with_cloning(
    loss: Tensor, values: Tensor, errors: Tensor, demonstrated: Tensor, weight: float
) -> tuple[Tensor, Metrics]:
    """loss / mean|values| + weight * the mean error of the demonstrated rows. All are [batch].

    This is the paper's equation 5 over its alpha, so a weight of 0.4 is its alpha of 2.5.
    """
    bc_loss = (demonstrated * errors).sum() / demonstrated.sum().clamp(min=1)
    scale = values.detach().abs().mean().clamp(min=MIN_VALUE)
    return loss / scale + weight * bc_loss, {"bc_loss": bc_loss}
