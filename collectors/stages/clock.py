"""`env.control_hz`: steps begin at a fixed rate, by the clock."""

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Any, ClassVar

from collectors.envs.infos import LATE
from collectors.stages.stage import Stage, StagedEnv, Use
from collectors.support.machine import usable_cores

TOLERANCE = 0.1  # of a period, by which a step may begin after its time and not count as late


@dataclass(frozen=True)
class ControlRate(Stage):
    hz: float
    key, info_keys = "env.control_hz", (LATE,)
    cannot_serve: ClassVar[dict[Use, str]] = {
        "batched env": "is for one real robot, and not for a batched env; remove it",
    }

    def around(self, env: Any) -> StagedEnv:
        return PacedEnv(env, self)


def ask_for_real_time() -> None:
    """Where that is allowed, this thread no longer waits for other programs when it wakes."""
    if usable_cores() > 1:  # a single core must also serve whoever watches over the robot
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))


class PacedEnv(StagedEnv):
    def __init__(self, env: Any, stage: ControlRate) -> None:
        super().__init__(env, stage)
        self._period, self._due = 1 / stage.hz, 0.0

    def reset(self, **arguments: Any) -> Any:
        self._due = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        due = self._due or time.monotonic()
        time.sleep(max(due - time.monotonic(), 0))
        is_late = (now := time.monotonic()) - due > TOLERANCE * self._period
        self._due = (now if is_late else due) + self._period  # no burst of steps to catch up
        *outcome, info = self.env.step(action)
        return *outcome, info | {LATE: float(is_late)}
