"""A learner's step, gradients and optimiser included, as one graph of tensor operations."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learners.actor_critic import ActorCritic
from learners.interface import Batch
from learners.optim import BETAS, EPSILON


def batch_tensors(batch: Batch) -> list[Tensor]:
    """The batch's tensors, dense, in the order in which a graph takes them."""
    tensors: list[Tensor] = []
    for value in batch.values():
        tensors.extend(value.values() if isinstance(value, Mapping) else [value])
    return [tensor.contiguous() for tensor in tensors]


def batch_like(batch: Batch, tensors: Sequence[Any]) -> Batch:
    """The inverse of `batch_tensors`."""
    remaining = iter(tensors)
    return {
        name: {key: next(remaining) for key in value}
        if isinstance(value, Mapping)
        else next(remaining)
        for name, value in batch.items()
    }


def trace(
    learner: ActorCritic, batch: Batch, train_actor: bool
) -> tuple[torch.fx.GraphModule, list[str]]:
    """The graph and its outputs' names. It takes the learner's tensors and then the batch's.

    Tracing really runs the step. It fails if the step reads a value on the host.
    """
    from torch.fx.experimental.proxy_tensor import make_fx  # slow to import

    state = learner.tensors()
    names: list[str] = []

    def step(*tensors: Tensor) -> list[Tensor]:
        # The tracer knows the learner's tensors by identity, so the step finds them as usual.
        metrics = learner.step(batch_like(batch, tensors[len(state) :]), train_actor)
        names[:] = metrics
        return list(metrics.values())

    spelt_out: dict[Any, Any] = {
        torch.ops.aten._fused_adam_.tensor_lr: _adam_arithmetic,
        torch.ops.aten._foreach_lerp_.List: _lerp_arithmetic,
    }
    graph = make_fx(step, decomposition_table=spelt_out)(*state, *batch_tensors(batch))
    for node in graph.graph.nodes:
        node.meta.clear()  # the compiler rejects the example values that a real trace leaves
    return graph, names


def _adam_arithmetic(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _maxima: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    **_constants: Any,
) -> None:
    """What the fused kernel computes, spelt out so that the compiler can merge it with the rest."""
    from torch._inductor.inductor_prims import force_stride_order

    factors = torch.stack([lr / (1 - BETAS[0] ** steps[0]), (1 - BETAS[1] ** steps[0]).rsqrt()])
    # Stored once. Left to itself, the compiler repeats both powers for every eighth weight.
    step_size, correction = force_stride_order(factors, [1])
    for parameter, gradient, mean, square in zip(
        parameters, gradients, means, squares, strict=True
    ):
        mean.copy_(BETAS[0] * mean + (1 - BETAS[0]) * gradient)
        square.copy_(BETAS[1] * square + (1 - BETAS[1]) * gradient * gradient)
        parameter.sub_(step_size * mean / (square.sqrt() * correction + EPSILON))


def _lerp_arithmetic(starts: list[Tensor], ends: list[Tensor], weights: list[Tensor]) -> None:
    for start, end, weight in zip(starts, ends, weights, strict=True):
        start.add_(weight * (end - start))
