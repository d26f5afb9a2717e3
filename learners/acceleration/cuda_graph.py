"""Runs a block of updates, with its gather and its noise, as one launch of a CUDA graph."""

import gc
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
from learners.acceleration.torch_private import copy_all, end_capture_in_allocator
from learners.blocks import LazyBatch, unstack, update_each
from learners.interface import Batch, Metrics

# A function that does some recorded work again, and the tensors into which it puts the results.
Recording: TypeAlias = tuple[Callable[[], None], Metrics]
# Its second argument says whether the work has operations that no earlier recording had.
Recorder: TypeAlias = Callable[[Callable[[], Metrics], bool], Recording]


class CaptureError(RuntimeError):
    """Nothing was updated."""


class CudaRecorder:
    """Its graphs share their memory, so results must be copied before the next replay."""

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @cached_property
    def _stream(self) -> Any:
        """Its own, since destroying any graph frees the cuBLAS workspace of that graph's stream."""
        return torch.cuda.Stream()

    def __call__(self, work: Callable[[], Metrics], is_new: bool) -> Recording:
        main, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        self._stream.wait_stream(main)
        try:
            # Leaving this puts the stream back, which torch does not do if a capture fails.
            with torch.cuda.stream(self._stream):
                for _ in range(3 * is_new):  # libraries must make their workspaces first
                    work()
                return graph.replay, self._capture(graph, work)
        finally:
            main.wait_stream(self._stream)

    def _capture(self, graph: Any, work: Callable[[], Metrics]) -> Metrics:
        was_collecting = gc.isenabled()
        gc.disable()  # the finaliser of an old graph or kernel would break the capture
        try:
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                return work()
        except BaseException:
            end_capture_in_allocator(self.__dict__.pop("_pool", None))
            raise
        finally:
            if was_collecting:
                gc.enable()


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
        self._lengths: dict[object, int] = {}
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
            work = partial(
                self._block, form, lazy.build, batch_like(lazy.sources, self._inputs[form])
            )
            try:
                with undone(learner):
                    self._recordings[form, phase] = self._record(
                        partial(work, phase), not self._checked
                    )
            except Exception as error:
                if not self._checked:
                    raise
                raise CaptureError(str(error)) from error
        replay, outputs = self._recordings[form, phase]
        copy_all(self._inputs[form], sources)
        self._done.fill_(learner.updates)
        replay()
        learner.updates += self._lengths[form]
        return {name: value.clone() for name, value in outputs.items()}

    def _block(
        self, form: object, build: Callable[[Batch], Batch], sources: Batch, phase: int
    ) -> Metrics:
        batches, delay = build(sources), self._learner.settings.policy_delay
        count, rows = batches["rewards"].shape
        self._lengths[form] = count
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
