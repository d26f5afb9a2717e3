"""Runs a block of updates, with its gather and its noise, as one launch of a CUDA graph."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from learners.acceleration.graph import (
    Runner,
    Steppable,
    batch_like,
    batch_tensors,
    example_batch,
    run_eagerly,
    state_tensors,
    step_variants,
    trace,
)
from learners.acceleration.torch_private import copy_all
from learners.blocks import LazyBatch, unstack, update_each
from learners.interface import Batch, Metrics

# A function that does some recorded work again, and the tensors into which it puts the results.
Recording: TypeAlias = tuple[Callable[[], None], Metrics]
# Its second argument says whether the work has operations that no earlier recording had.
Recorder: TypeAlias = Callable[[Callable[[], Metrics], bool], Recording]

TOLERANCE = 0.05  # finds a broken capture, and allows for bf16 and TF32 rounding
# Adam's first steps have one size whatever the gradient's, so rounding reverses some of them.
MOVE_TOLERANCE = 0.5


class CudaRecorder:
    """Its graphs share their memory, so results must be copied before the next replay."""

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], Metrics], is_new: bool) -> Recording:
        if is_new:  # libraries must make their workspaces before the capture
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    work()
            torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            outputs = work()
        return graph.replay, outputs


class CaptureError(RuntimeError):
    pass


class CapturedBlocks:
    """A runner. It records a graph for each length of block and place in the actor's period.

    Making it leaves the learner as it was, and raises unless it agrees with plain updates.
    """

    def __init__(self, learner: Steppable, batches: Batch, fuse: bool, record: Recorder) -> None:
        self._learner, self._record = learner, record
        with _undone(learner):
            self._steps = {
                variant: _fused_step(learner, example_batch(learner, batches), variant)
                if fuse
                else partial(learner.step, train_actor=variant)
                for variant in step_variants(learner)
            }
        self._done = torch.zeros((), dtype=torch.int64, device=batches["rewards"].device)
        self._inputs: dict[object, list[Tensor]] = {}
        self._recordings: dict[object, Recording] = {}
        self._checked = False
        _require_agreement(learner, self, batches)
        self._checked = True

    def __call__(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        """It does not wait for the device, so it has no need to stop early."""
        learner, lazy = self._learner, LazyBatch.of(batches)
        sources = batch_tensors(lazy.sources)
        form = (*lazy.sources, *(tensor.shape for tensor in sources))
        phase = learner.updates % learner.settings.policy_delay
        if form not in self._inputs:  # zeros, so that a graph which ignores them fails its check
            self._inputs[form] = [torch.zeros_like(tensor) for tensor in sources]
        if (form, phase) not in self._recordings:
            work = partial(self._block, lazy.build, batch_like(lazy.sources, self._inputs[form]))
            with _undone(learner):
                self._recordings[form, phase] = self._record(
                    partial(work, phase), not self._checked
                )
        replay, outputs = self._recordings[form, phase]
        copy_all(self._inputs[form], sources)
        self._done.fill_(learner.updates)
        replay()
        learner.updates += len(outputs["errors"])
        return {name: value.clone() for name, value in outputs.items()}

    def _block(self, build: Callable[[Batch], Batch], sources: Batch, phase: int) -> Metrics:
        batches, delay = build(sources), self._learner.settings.policy_delay
        count, rows = batches["rewards"].shape
        numbers = self._done + torch.arange(1, count + 1, device=self._done.device)
        batches = {**batches, **self._learner.noise.hashed(numbers, rows)}
        steps = (self._steps[(phase + number) % delay == 0] for number in range(1, count + 1))
        return update_each(lambda batch: next(steps)(batch), unstack(batches), lambda: False)


def _require_agreement(learner: Steppable, runner: Runner, batches: Batch) -> None:
    """One update of each kind, in all that it does, and then the beginning of the whole block."""
    single = batch_like(batches, [tensor[:1] for tensor in batch_tensors(batches)])
    trials = [(single, done) for done in {0, learner.settings.policy_delay - 1}]
    for block, done in [*trials, (batches, learner.updates)]:
        metrics, moves = _trial(learner, runner, block, done)
        plain_metrics, plain_moves = _trial(learner, partial(run_eagerly, learner), block, done)
        for name, expected in plain_metrics.items():
            if not metrics[name][0].allclose(expected[0], TOLERANCE, TOLERANCE):
                raise CaptureError(f"its {name} differs from the plain update's")
        for name, expected in plain_moves.items():
            if block is single and not _moved_alike(moves[name], expected):
                raise CaptureError(f"it does not change {name} as the plain update does")


def _moved_alike(found: Tensor, expected: Tensor) -> bool:
    if len(expected) == 1:  # rounding alone can reverse a single number whose gradient is near zero
        return bool(found.any() == expected.any())
    return bool((found - expected).norm() <= MOVE_TOLERANCE * expected.norm())


def _trial(
    learner: Steppable, runner: Runner, batches: Batch, updates_done: int
) -> tuple[Metrics, dict[str, Tensor]]:
    """A block's metrics, and how it moved the learner's tensors, with a network's layers joined."""
    moves: dict[str, list[Tensor]] = defaultdict(list)
    with _undone(learner) as before:
        learner.updates = updates_done
        metrics = runner(batches, lambda: False)
        for (name, tensor), old in zip(learner.tensors().items(), before, strict=True):
            moves[re.sub(r"[._]\d.*", "", name)].append((tensor.detach() - old).flatten())
    return metrics, {name: torch.cat(pieces) for name, pieces in moves.items()}


def _fused_step(
    learner: Steppable, example: Batch, train_actor: bool
) -> Callable[[Batch], Metrics]:
    graph, names = trace(learner, example, train_actor)
    compiled, state = torch.compile(graph, fullgraph=True, dynamic=False), state_tensors(learner)
    return lambda batch: dict(zip(names, compiled(*state, *batch_tensors(batch)), strict=True))


@contextmanager
def _undone(learner: Steppable) -> Iterator[list[Tensor]]:
    """Warming up, tracing and checking really update the weights."""
    tensors, updates = state_tensors(learner), learner.updates
    before = [tensor.clone() for tensor in tensors]
    try:
        yield before
    finally:
        copy_all(tensors, before)
        learner.updates = updates
