"""Chooses the runner of a learner's step, and falls back to the eager one when another fails."""

from collections.abc import Callable
from functools import partial

import torch

from learners.acceleration.aot import CompiledStep
from learners.acceleration.cuda_graph import CapturedBlocks, CudaRecorder
from learners.acceleration.graph import Runner, Steppable, run_eagerly
from learners.acceleration.machine import compiler
from learners.interface import Batch, Metrics, RunnerPlan


class StepRunner:
    """Makes blocks of updates. It is eager until `accelerate` has found something faster."""

    def __init__(self, learner: Steppable) -> None:
        self._learner = learner
        self._fast: Runner | None = None
        self._building: CompiledStep | None = None

    def __call__(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        return (self._fast or partial(run_eagerly, self._learner))(batches, should_stop)

    @property
    def compiled(self) -> bool:
        return self._fast is not None

    def accelerate(self, batches: Batch, plan: RunnerPlan) -> None:
        self._plan = plan
        if plan.plain:
            return
        if self._learner.device.type == "cuda":
            self._capture(batches)
        elif self._learner.device.type == "cpu" and plan.use_cache:
            self._load_or_build(batches)

    def poll(self) -> bool:
        if (step := self._building) is not None and not step.building():
            self._building = None
            if step.load():
                self._fast = step
            else:
                self._warn("compiled", step.failure)
        return self._building is not None

    def close(self) -> None:
        if self._building is not None:
            self._building.stop_building()

    def _load_or_build(self, batches: Batch) -> None:
        step = CompiledStep(self._learner, batches, self._plan.threaded)
        if step.load():
            self._fast = step
        elif self._plan.compile and compiler():
            step.start_building()
            self._building = step
        elif self._plan.required:
            self._warn("compiled", "there is no C++ compiler; install g++, or set CXX")

    def _capture(self, batches: Batch) -> None:
        for fuse in [True, False] if self._plan.compile else [False]:
            try:
                self._fast = CapturedBlocks(self._learner, batches, fuse, CudaRecorder())
                return
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler, a driver or the check may each object
                self._warn("compiled" if fuse else "captured in a CUDA graph", error)

    def _warn(self, what: str, cause: object) -> None:
        self._plan.warn(f"the update cannot be {what}, and runs slower: {cause}")
