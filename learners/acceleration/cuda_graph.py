"""Runs a block of updates, with its gather and its noise, as one launch of a CUDA graph."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from learners.acceleration.agreement import require_agreement, undone
from learners.acceleration.graph import (
    Steppable,
    batch_like,
    batch_tensors,
    example_batch,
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


class CapturedBlocks:
    """A runner. It records a graph for each length of block and place in the actor's period.

    Making it leaves the learner as it was, and raises unless it agrees with plain updates.
    """

    def __init__(self, learner: Steppable, batches: Batch, fuse: bool, record: Recorder) -> None:
        self._learner, self._record = learner, record
        with undone(learner):
            self._steps = {
                variant: _fused_step(learner, example_batch(learner, batches), variant)
                if fuse
                else partial(learner.take_step, train_actor=variant)
                for variant in step_variants(learner)
            }
        self._done = torch.zeros((), dtype=torch.int64, device=batches["rewards"].device)
        self._inputs: dict[object, list[Tensor]] = {}
        self._recordings: dict[object, Recording] = {}
        self._checked = False
        require_agreement(learner, self, batches)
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
            with undone(learner):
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


def _fused_step(
    learner: Steppable, example: Batch, train_actor: bool
) -> Callable[[Batch], Metrics]:
    graph, names = trace(learner, example, train_actor)
    compiled, state = torch.compile(graph, fullgraph=True, dynamic=False), state_tensors(learner)
    return lambda batch: dict(zip(names, compiled(*state, *batch_tensors(batch)), strict=True))
