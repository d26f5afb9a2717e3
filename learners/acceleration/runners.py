"""Chooses the runner of a learner's step, and falls back to the eager one when another fails."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from learners.acceleration.agreement import require_agreement
from learners.acceleration.aot import CompiledStep
from learners.acceleration.cuda_graph import CapturedBlocks, CaptureError, CudaRecorder
from learners.acceleration.fingerprint import fingerprint
from learners.acceleration.graph import (
    Runner,
    Steppable,
    batch_like,
    batch_tensors,
    example_batch,
    run_eagerly,
)
from learners.acceleration.machine import at_low_priority, compiler
from learners.interface import Batch, Metrics, RunnerPlan


class StepRunner:
    """Makes blocks of updates. It is eager until `accelerate` has found something faster."""

    def __init__(self, learner: Steppable) -> None:
        self._learner = learner
        self._fast: Runner | None = None
        self._building: CompiledStep | None = None

    def __call__(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        if self._fast is not None:
            try:
                return self._fast(batches, should_stop)
            except CaptureError as error:  # of a block with other columns than the first
                self._fast = None
                self._warn("captured in a CUDA graph", error)
        eagerly = partial(run_eagerly, self._learner, batches, should_stop)
        # Where cores are few, the compiler does more for the run with one than eager updates do.
        return at_low_priority(eagerly) if self._building else eagerly()

    @property
    def compiled(self) -> bool:
        return self._fast is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a learner is eager."""
        return StepRunner, (self._learner,)

    def accelerate(self, batches: Batch, plan: RunnerPlan) -> None:
        self._plan, learner, device = plan, self._learner, self._learner.device.type
        if plan.plain or not (device == "cuda" or (device == "cpu" and plan.use_cache)):
            return
        try:
            code = fingerprint(learner, example_batch(learner, batches))
            if device == "cpu":
                self._load_or_build(batches, code)
        except Exception as error:  # a user's code may refuse to be copied or traced in any way
            self._warn("compiled", error)
            return
        if device == "cuda":
            self._capture(batches)

    def poll(self) -> bool:
        if (step := self._building) is not None and not step.building():
            self._building = None
            if step.load():
                self._use(step)
            else:
                self._warn("compiled", step.failure)
        return self._building is not None

    def close(self) -> None:
        if self._building is not None:
            self._building.stop_building()

    def _load_or_build(self, batches: Batch, code: str) -> None:
        self._example = batch_like(batches, [x[:1].clone() for x in batch_tensors(batches)])
        step = CompiledStep(self._learner, batches, self._plan.threaded, code)
        if step.load():
            self._use(step)
        elif self._plan.compile and compiler():
            step.start_building()
            self._building = step
        elif self._plan.required:
            self._warn("compiled", "there is no C++ compiler; install g++, or set CXX")

    def _use(self, step: CompiledStep) -> None:
        try:
            if self._learner.has_users_code:  # the tests check our own steps
                require_agreement(self._learner, step, self._example)
            self._fast = step
        except RuntimeError as error:
            self._warn("compiled", error)

    def _capture(self, batches: Batch) -> None:
        for fuse in [True, False] if self._plan.compile else [False]:
            try:
                longest = self._plan.longest_block
                self._fast = CapturedBlocks(self._learner, batches, fuse, CudaRecorder(), longest)
                return
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler, a driver or the check may each object
                self._warn("compiled" if fuse else "captured in a CUDA graph", error)

    def _warn(self, what: str, cause: object) -> None:
        self._plan.warn(f"the update cannot be {what}, and runs slower: {cause}")
