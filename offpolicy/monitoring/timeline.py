"""`log.trace`: the device's lane of the timeline, and its file."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from offpolicy.console import warn
from offpolicy.tracing import Tracer
from offpolicy.transfer.streams import DeviceClock


def write_timeline(tracer: Tracer, path: Path) -> None:
    try:
        tracer.write(path)
    except OSError as error:
        warn(f"the timeline was not saved: {error}")


def time_on_device(tracer: Tracer, call: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`call`, with the time that a CUDA device spends on its work put into a lane of its own."""
    clock = DeviceClock()
    running: deque[tuple[Any, Any]] = deque()

    def timed(*args: Any) -> Any:
        start = clock.mark()
        result = call(*args)
        running.append((start, clock.mark()))
        while running and running[0][1].query():
            tracer.extend("device", [(name, *clock.span(*running.popleft()))])
        return result

    return timed
