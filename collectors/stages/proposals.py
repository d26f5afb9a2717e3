"""A base policy's next action, from a policy that may return chunks, and may be slow."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeAlias

import numpy as np

Plan: TypeAlias = Callable[[Any], np.ndarray]  # from an observation to [steps, an action's numbers]

PATIENCE = 0.3  # of a period, for which a step waits for a chunk that it has asked for
MARGIN = 1.5  # on the time that the last chunk took


class Proposals:
    """A chunk is played to its end, and then the next is asked for."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._planned = plan, deque[np.ndarray]()

    def reset(self) -> None:
        self._planned.clear()

    def next(self, obs: Any) -> np.ndarray:
        if not self._planned:
            self._planned.extend(self._plan(obs))
        return self._planned.popleft()


class TimelyProposals(Proposals):
    """A slow policy works in a thread, and is asked so early that its chunk comes in time.

    The actions of a chunk whose time has passed meanwhile are skipped. If none is left to play,
    the last is proposed again.
    """

    def __init__(self, plan: Plan, period: float) -> None:
        super().__init__(plan)
        self._period, self._thread = period, ThreadPoolExecutor(1)
        self._pending: Future[np.ndarray] | None = None
        self._last: np.ndarray | None = None
        self._lead = self._age = 0  # in steps

    def reset(self) -> None:
        super().reset()
        if self._pending:
            wait([self._pending])
        self._pending = self._last = None

    def next(self, obs: Any) -> np.ndarray:
        self._age += 1
        self._take_any_chunk()
        if not self._pending and len(self._planned) <= self._lead:
            self._pending, self._age = self._thread.submit(self._timed_plan, obs), 0
            if self._last is None or not self._lead:  # an episode's first step has no time
                wait([self._pending], None if self._last is None else PATIENCE * self._period)
                self._take_any_chunk()
        if self._planned:
            self._last = self._planned.popleft()
        assert self._last is not None
        return self._last

    def _take_any_chunk(self) -> None:
        if self._pending and self._pending.done():
            chunk, self._pending = self._pending.result(), None
            self._planned = deque(chunk[min(self._age, len(chunk) - 1) :])

    def _timed_plan(self, obs: Any) -> np.ndarray:
        start = time.monotonic()
        chunk = self._plan(obs)
        periods = (time.monotonic() - start) / self._period
        self._lead = math.ceil(MARGIN * periods) if periods > PATIENCE else 0
        return chunk
