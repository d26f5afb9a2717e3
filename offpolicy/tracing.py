"""A timeline of calls, in the trace-event format that Perfetto opens.

Calls are timed by wrapping methods of live objects, so code that is not traced pays nothing.
"""

import json
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from offpolicy.atomic import atomic_write

# A name, a start and a duration, in nanoseconds of a clock that all processes share.
Slice: TypeAlias = tuple[str, int, int]

MAX_SLICES = 200_000  # over all lanes: about 20 MB of JSON


class Tracer:
    """Keeps the latest slices."""

    def __init__(self, lane: str) -> None:
        self._lane = lane
        self._slices: deque[tuple[str, Slice]] = deque(maxlen=MAX_SLICES)
        self._wrapped: list[tuple[object, str]] = []

    def wrap(self, owner: object, method: str, name: str) -> None:
        call = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.monotonic_ns()
            try:
                return call(*args, **kwargs)
            finally:
                self._slices.append((self._lane, (name, start, time.monotonic_ns() - start)))

        setattr(owner, method, timed)
        self._wrapped.append((owner, method))

    def unwrap(self) -> None:
        while self._wrapped:
            delattr(*self._wrapped.pop())

    def take(self) -> list[Slice]:
        """Hand the slices over, for another process's tracer to `extend` with."""
        slices = [timed for _, timed in self._slices]
        self._slices.clear()
        return slices

    def extend(self, lane: str, slices: Iterable[Slice]) -> None:
        self._slices.extend((lane, timed) for timed in slices)

    def write(self, path: Path) -> None:
        lanes: dict[str, int] = defaultdict(lambda: len(lanes) + 1)
        origin = min((start for _, (_, start, _) in self._slices), default=0)
        events: list[dict[str, Any]] = [
            {"name": name, "ph": "X", "pid": lanes[lane], "tid": lanes[lane]}
            | {"ts": (start - origin) / 1000, "dur": duration / 1000}
            for lane, (name, start, duration) in self._slices
        ]
        events += [
            {"name": "process_name", "ph": "M", "pid": number, "args": {"name": lane}}
            for lane, number in lanes.items()
        ]
        with atomic_write(path) as file:
            file.write(json.dumps({"traceEvents": events}, separators=(",", ":")).encode())
