"""Runs a learner's step as a CUDA graph: one launch, and no wait for the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from torch.nn.utils import parameters_to_vector

from learners.acceleration.aot import step_variants
from learners.acceleration.graph import batch_like, batch_tensors, trace
from learners.actor_critic import ActorCritic, StepFunction
from learners.interface import Batch, Metrics

# Records a function's work without doing it. Each replay does it, into the same output tensors.
Recorder: TypeAlias = Callable[[Callable[[], Metrics]], tuple[Callable[[], None], Metrics]]

TOLERANCE = 0.05  # finds a broken capture, and allows for bf16 and TF32 rounding


def record_cuda_graph(step: Callable[[], Metrics]) -> tuple[Callable[[], None], Metrics]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # libraries must make their workspaces before the capture
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = step()
    return graph.replay, outputs


class CapturedStep:
    """Call it as `learner.step`. Making it leaves the learner as it was.

    It raises if a replay does not agree with the plain step on the example.
    """

    def __init__(
        self, learner: ActorCritic, example: Batch, fuse: bool, record: Recorder = record_cuda_graph
    ) -> None:
        batch = learner.with_noise(example)
        self._inputs = [tensor.clone() for tensor in batch_tensors(batch)]
        static = batch_like(batch, self._inputs)
        self._graphs = {}
        for variant in step_variants(learner):
            with _undone(learner):
                self._graphs[variant] = record(_bound_step(learner, static, variant, fuse))
            found, expected = (
                _trial(learner, step, batch, variant) for step in (self, learner.step)
            )
            torch.testing.assert_close(found, expected, rtol=TOLERANCE, atol=TOLERANCE)

    def __call__(self, batch: Batch, train_actor: bool) -> Metrics:
        replay, outputs = self._graphs[train_actor]
        torch._foreach_copy_(self._inputs, batch_tensors(batch))
        replay()
        return {name: value.clone() for name, value in outputs.items()}


def _trial(learner: ActorCritic, step: StepFunction, batch: Batch, train_actor: bool) -> Metrics:
    """A step's metrics, and how far it moved the critics' weights, in units of the step size."""
    with _undone(learner):
        before = parameters_to_vector(learner.critic.parameters()).detach()
        metrics = step(batch, train_actor)
        moved = parameters_to_vector(learner.critic.parameters()).detach() - before
        return metrics | {"moved": moved.abs().mean() / learner.lr}


def _bound_step(
    learner: ActorCritic, batch: Batch, train_actor: bool, fuse: bool
) -> Callable[[], Metrics]:
    if not fuse:
        return lambda: learner.step(batch, train_actor)
    graph, names = trace(learner, batch, train_actor)
    compiled = torch.compile(graph, fullgraph=True, dynamic=False)
    inputs = [tensor.detach() for tensor in learner.tensors()] + batch_tensors(batch)
    return lambda: dict(zip(names, compiled(*inputs), strict=True))


@contextmanager
def _undone(learner: ActorCritic) -> Iterator[None]:
    """Warming up, tracing and checking really update the weights."""
    tensors = [tensor.detach() for tensor in learner.tensors()]
    before = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        torch._foreach_copy_(tensors, before)
