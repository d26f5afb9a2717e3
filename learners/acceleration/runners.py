"""Chooses the runner of a learner's step, and falls back to the eager one when another fails."""

import torch

from learners.acceleration.aot import CompiledStep, compiler
from learners.acceleration.cuda_graph import CapturedStep
from learners.acceleration.graph import Runner, Steppable
from learners.interface import Batch, Metrics, RunnerPlan


class StepRunner:
    """Call it as `learner.step`. It is eager until `accelerate` has found something faster."""

    def __init__(self, learner: Steppable) -> None:
        self._learner = learner
        self._fast: Runner | None = None
        self._building: CompiledStep | None = None

    def __call__(self, batch: Batch, train_actor: bool) -> Metrics:
        return (self._fast or self._learner.step)(batch, train_actor)

    @property
    def compiled(self) -> bool:
        return self._fast is not None

    def accelerate(self, batch: Batch, plan: RunnerPlan) -> None:
        self._plan = plan
        if plan.plain:
            return
        if self._learner.device.type == "cuda":
            self._capture(batch)
        elif self._learner.device.type == "cpu" and plan.use_cache:
            self._load_or_build(batch)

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

    def _load_or_build(self, batch: Batch) -> None:
        step = CompiledStep(self._learner, batch, self._plan.threaded)
        if step.load():
            self._fast = step
        elif self._plan.compile and compiler():
            step.start_building()
            self._building = step
        elif self._plan.required:
            self._warn("compiled", "there is no C++ compiler; install g++, or set CXX")

    def _capture(self, batch: Batch) -> None:
        for fuse in [True, False] if self._plan.compile else [False]:
            try:
                self._fast = CapturedStep(self._learner, batch, fuse)
                return
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler, a driver or the check may each object
                self._warn("compiled" if fuse else "captured in a CUDA graph", error)

    def _warn(self, what: str, cause: object) -> None:
        self._plan.warn(f"the update cannot be {what}, and runs slower: {cause}")
