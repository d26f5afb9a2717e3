"""Runs a learner's step as a CUDA graph: one launch, and no wait for the device."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from torch import Tensor

from learners.acceleration.graph import (
    Runner,
    Steppable,
    batch_like,
    batch_tensors,
    state_tensors,
    step_variants,
    trace,
)
from learners.acceleration.torch_private import copy_all
from learners.interface import Batch, Metrics

# Records a function's work without doing it. Each replay does it, into the same output tensors.
Recorder: TypeAlias = Callable[[Callable[[], Metrics]], tuple[Callable[[], None], Metrics]]

TOLERANCE = 0.05  # finds a broken capture, and allows for bf16 and TF32 rounding
# Adam's first steps have one size whatever the gradient's, so rounding reverses some of them.
MOVE_TOLERANCE = 0.5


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


class CaptureError(RuntimeError):
    pass


class CapturedStep:
    """Call it as `learner.step`. Making it leaves the learner as it was.

    It raises if a replay does not agree with the plain step on the given batch.
    """

    def __init__(
        self, learner: Steppable, batch: Batch, fuse: bool, record: Recorder = record_cuda_graph
    ) -> None:
        # Other rows than those of the check, so that a graph which ignores its inputs fails it.
        self._inputs = [tensor.flip(0) for tensor in batch_tensors(batch)]
        static = batch_like(batch, self._inputs)
        self._graphs = {}
        for variant in step_variants(learner):
            with _undone(learner):
                self._graphs[variant] = record(_bound_step(learner, static, variant, fuse))
            _require_agreement(learner, self, batch, variant)

    def __call__(self, batch: Batch, train_actor: bool) -> Metrics:
        replay, outputs = self._graphs[train_actor]
        copy_all(self._inputs, batch_tensors(batch))
        replay()
        return {name: value.clone() for name, value in outputs.items()}


def _require_agreement(learner: Steppable, runner: Runner, batch: Batch, train_actor: bool) -> None:
    metrics, moves = _trial(learner, runner, batch, train_actor)
    expected_metrics, expected_moves = _trial(learner, learner.step, batch, train_actor)
    for name, expected in expected_metrics.items():
        if not metrics[name].allclose(expected, TOLERANCE, TOLERANCE):
            raise CaptureError(f"its {name} differs from the plain update's")
    for name, expected in expected_moves.items():
        if len(expected) > 1:
            agrees = (moves[name] - expected).norm() <= MOVE_TOLERANCE * expected.norm()
        else:  # rounding alone can reverse a single number whose gradient is near zero
            agrees = moves[name].any() == expected.any()
        if not agrees:
            raise CaptureError(f"it does not change {name} as the plain update does")


def _trial(
    learner: Steppable, runner: Runner, batch: Batch, train_actor: bool
) -> tuple[Metrics, dict[str, Tensor]]:
    """A step's metrics, and how it moved the learner's tensors, with a network's layers joined."""
    moves: dict[str, list[Tensor]] = defaultdict(list)
    with _undone(learner) as before:
        metrics = runner(batch, train_actor)
        for (name, tensor), old in zip(learner.tensors().items(), before, strict=True):
            moves[re.sub(r"[._]\d.*", "", name)].append((tensor.detach() - old).flatten())
    return metrics, {name: torch.cat(pieces) for name, pieces in moves.items()}


def _bound_step(
    learner: Steppable, batch: Batch, train_actor: bool, fuse: bool
) -> Callable[[], Metrics]:
    if not fuse:
        return lambda: learner.step(batch, train_actor)
    graph, names = trace(learner, batch, train_actor)
    compiled = torch.compile(graph, fullgraph=True, dynamic=False)
    inputs = state_tensors(learner) + batch_tensors(batch)
    return lambda: dict(zip(names, compiled(*inputs), strict=True))


@contextmanager
def _undone(learner: Steppable) -> Iterator[list[Tensor]]:
    """Warming up, tracing and checking really update the weights."""
    tensors = state_tensors(learner)
    before = [tensor.clone() for tensor in tensors]
    try:
        yield before
    finally:
        copy_all(tensors, before)
