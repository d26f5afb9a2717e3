"""A learner's step, gradients and optimiser included, as one graph of tensor operations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from learners.acceleration.torch_private import trace_graph
from learners.blocks import unstack, update_each
from learners.interface import Batch, Metrics, Spaces
from learners.noise import Noise
from learners.settings import Settings


class Steppable(Protocol):
    """What a runner needs of a learner."""

    spaces: Spaces
    settings: Settings
    device: torch.device
    noise: Noise
    updates: int

    @property
    def has_users_code(self) -> bool: ...
    def update(self, batch: Batch) -> Metrics: ...
    def observe(self, rows: Batch) -> None: ...
    def set_progress(self, progress: float) -> None: ...
    def begin_update(self) -> bool: ...
    def with_noise(self, batch: Batch) -> Batch: ...
    def take_step(self, batch: Batch, train_actor: bool) -> Metrics: ...
    def tensors(self) -> dict[str, Tensor]: ...


# Makes a block of a learner's updates, as `Learner.update_block` describes.
Runner: TypeAlias = Callable[[Batch, Callable[[], bool]], Metrics]


def run_eagerly(learner: Steppable, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
    return update_each(learner.update, unstack(batches), should_stop)


def example_batch(learner: Steppable, batches: Batch) -> Batch:
    """One such as `step` takes."""
    return learner.with_noise(next(unstack(batches)))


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
    learner: Steppable,
    batch: Batch,
    train_actor: bool,
    rewrite: Callable[[torch.fx.GraphModule], None] = lambda graph: None,
) -> tuple[torch.fx.GraphModule, list[str]]:
    """The graph and its outputs' names. It takes the learner's tensors and then the batch's.

    Tracing really runs the step. It fails if the step reads a value on the host. `rewrite` may
    change the graph, whose nodes then still have their example values.
    """
    state = list(learner.tensors().values())
    names: list[str] = []

    def step(*tensors: Tensor) -> list[Tensor]:
        # The tracer knows the learner's tensors by identity, so the step finds them as usual.
        metrics = learner.take_step(batch_like(batch, tensors[len(state) :]), train_actor)
        names[:] = metrics
        return list(metrics.values())

    graph = trace_graph(step, state + batch_tensors(batch))
    rewrite(graph)
    for node in graph.graph.nodes:
        node.meta.clear()  # the compiler rejects the example values that a real trace leaves
    return graph, names
