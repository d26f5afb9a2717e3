"""Decides whether to compile or capture the learner's step, and switches to it when it is ready."""

import time
from collections.abc import Callable

import torch

from learners.acceleration.aot import CompiledStep
from learners.acceleration.cuda_graph import CapturedStep
from learners.actor_critic import ActorCritic
from learners.interface import Batch
from offpolicy.algorithms import Learner
from offpolicy.config.schema import Config
from offpolicy.console import say, warn

COMPILE_SECONDS = 30.0


def repays_compiling(updates: int, flops: float) -> bool:
    """Compiling saves about 2 ms of dispatch an update, and a second per 200 GFLOP in fusion."""
    return updates * (2e-3 + flops / 2e11) >= COMPILE_SECONDS


class Acceleration:
    def __init__(self, config: Config, learner: Learner, repays: bool, threaded: bool) -> None:
        self._learner = learner
        self._threaded = threaded
        self._demanded = config.compile is True
        self._wanted = self._demanded or (config.compile == "auto" and repays)
        # An inline run repeats bit for bit, so neither the cache nor a race may decide for it.
        inline = config.collectors.count == 0
        self._blocks = self._demanded or inline
        self._may_use_cache = self._wanted or (config.compile == "auto" and not inline)
        self._building: CompiledStep | None = None

    def begin(self, example: Batch, should_stop: Callable[[], bool]) -> None:
        if not isinstance(learner := self._learner, ActorCritic):
            return  # a user's update may draw and read values, so it runs as it is written
        if learner.device.type == "cuda":
            self._capture(learner, example)
        elif learner.device.type == "cpu" and self._may_use_cache:
            compiled = CompiledStep(learner, example, self._threaded)
            if compiled.load():
                self._learner.fast_step = compiled
            elif self._wanted:
                compiled.start_building()
                self._building = compiled
                if self._blocks and compiled.building():
                    say("compiling the update; later runs take it from the cache")
                while self._blocks and compiled.building() and not should_stop():
                    time.sleep(0.05)
                self.poll()

    def poll(self) -> None:
        if (compiled := self._building) is not None and not compiled.building():
            self._building = None
            if compiled.load():
                self._learner.fast_step = compiled
            elif self._demanded:
                warn(f"compile is true, but the update runs uncompiled: {compiled.failure}")

    def close(self) -> None:
        if self._building is not None:
            self._building.stop_building()

    def _capture(self, learner: ActorCritic, example: Batch) -> None:
        for fuse in [True, False] if self._wanted else [False]:
            try:
                learner.fast_step = CapturedStep(learner, example, fuse)
                return
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler, a driver or the check may each object
                if self._demanded or not fuse:
                    what = "compiled" if fuse else "captured in a CUDA graph"
                    warn(f"the update cannot be {what}, and runs slower: {error}")
