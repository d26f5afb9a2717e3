"""Runs a block of updates, with its gather and its noise, as a launch or a few of CUDA graphs."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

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


class Piece(NamedTuple):
    length: int
    phase: int  # the place in the actor's period at which it begins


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
    """A runner. It makes any block of a few graphs, and records them all at the start.

    Those are one update at each place in the actor's period, and 1, 2, 4 and more whole periods.
    Making it leaves the learner as it was, and raises unless it agrees with plain updates.
    """

    def __init__(
        self, learner: Steppable, batches: Batch, fuse: bool, record: Recorder, longest: int = 1
    ) -> None:
        self._learner, self._record, delay = learner, record, learner.settings.policy_delay
        with undone(learner):
            self._steps = {
                variant: _fused_step(learner, example_batch(learner, batches), variant)
                if fuse
                else partial(learner.take_step, train_actor=variant)
                for variant in step_variants(learner)
            }
        self._done = torch.zeros((), dtype=torch.int64, device=batches["rewards"].device)
        self._lengths = [delay << power for power in range((longest // delay).bit_length())]
        self._graphs: dict[object, tuple[list[Tensor], Recording]] = {}
        self._checked = False
        require_agreement(learner, self, batches)
        self._checked = True
        singles = [Piece(1, phase) for phase in range(delay)]
        for piece in [*singles, *(Piece(length, 0) for length in self._lengths)]:
            self._graph_for(LazyBatch.of(batches), piece)

    def __call__(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        """It does not wait for the device, so it has no need to stop early."""
        learner, lazy = self._learner, LazyBatch.of(batches)
        sources, pieces = batch_tensors(lazy.sources), list(self._pieces(lazy.count))
        graphs = [self._graph_for(lazy, piece) for piece in pieces]  # all, before any update
        results, first = defaultdict[str, list[Tensor]](list), learner.updates
        for piece, (inputs, (replay, outputs)) in zip(pieces, graphs, strict=True):
            start = learner.updates - first
            starts = (len(source) // lazy.count * start for source in sources)
            places = zip(sources, starts, inputs, strict=True)
            copy_all(inputs, [source.narrow(0, at, len(room)) for source, at, room in places])
            self._done.fill_(learner.updates)
            replay()
            learner.updates += piece.length
            for name, value in outputs.items():
                results[name].append(value.clone())
        return {name: torch.cat(x) if len(x) > 1 else x[0] for name, x in results.items()}

    def _pieces(self, count: int) -> Iterator[Piece]:
        done, delay = self._learner.updates, self._learner.settings.policy_delay
        end = done + count
        while done < end:
            fitting = (one for one in self._lengths if one <= end - done and not done % delay)
            yield Piece(length := max(fitting, default=1), done % delay)
            done += length

    def _graph_for(self, lazy: LazyBatch, piece: Piece) -> tuple[list[Tensor], Recording]:
        sources = batch_tensors(lazy.sources)
        shapes = [(len(x) // lazy.count * piece.length, *x.shape[1:]) for x in sources]
        if (key := (piece, *lazy.sources, *shapes)) not in self._graphs:
            # Zeros, so that a graph which ignores them fails its check.
            inputs = [x.new_zeros(shape) for x, shape in zip(sources, shapes, strict=True)]
            work = partial(self._block, lazy.build, batch_like(lazy.sources, inputs), piece.phase)
            try:
                with undone(self._learner):
                    self._graphs[key] = inputs, self._record(work, not self._checked)
            except Exception as error:
                if not self._checked:
                    raise
                raise CaptureError(str(error)) from error
        return self._graphs[key]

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
