"""A learner's step, gradients and optimiser included, as one graph of tensor operations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from learners.acceleration.torch_private import trace_graph
from learners.interface import Batch, Metrics, Spaces
from learners.settings import Settings


class Steppable(Protocol):
    """What a runner needs of a learner."""

    spaces: Spaces
    settings: Settings
    device: torch.device

    def step(self, batch: Batch, train_actor: bool) -> Metrics: ...
    def tensors(self) -> dict[str, Tensor]: ...


# A learner's `step`, or something that computes the same.
Runner: TypeAlias = Callable[[Batch, bool], Metrics]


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


def step_variants(learner: Steppable) -> list[bool]:
    """The values of `train_actor` that will occur."""
    return [True] if learner.settings.policy_delay == 1 else [False, True]


def state_tensors(learner: Steppable) -> list[Tensor]:
    return [tensor.detach() for tensor in learner.tensors().values()]


def trace(
    learner: Steppable, batch: Batch, train_actor: bool
) -> tuple[torch.fx.GraphModule, list[str]]:
    """The graph and its outputs' names. It takes the learner's tensors and then the batch's.

    Tracing really runs the step. It fails if the step reads a value on the host.
    """
    state = list(learner.tensors().values())
    names: list[str] = []

    def step(*tensors: Tensor) -> list[Tensor]:
        # The tracer knows the learner's tensors by identity, so the step finds them as usual.
        metrics = learner.step(batch_like(batch, tensors[len(state) :]), train_actor)
        names[:] = metrics
        return list(metrics.values())

    return trace_graph(step, state + batch_tensors(batch)), names
