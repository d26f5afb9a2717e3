"""`log.trace`: the learner's and the device's lanes of the timeline."""

from collections import deque
from pathlib import Path
from typing import Any

from offpolicy.console import warn
from offpolicy.tracing import Tracer
from offpolicy.training.loop import Run
from offpolicy.transfer.streams import DeviceClock


def trace_run(tracer: Tracer, run: Run) -> None:
    feed, learner = run.state.updater.feed, run.state.updater.learner
    if learner.device.type == "cuda":
        _time_on_device(tracer, learner)
    tracer.wrap(feed, "batches", "replay/sample")
    tracer.wrap(feed.sampler, "draw", "replay/sample_indices")
    tracer.wrap(feed.transfer, "start", "transfer")
    tracer.wrap(learner, "update", "update")
    tracer.wrap(run, "wait_for_rows", "waiting")
    tracer.wrap(run.milestones, "evaluate", "evaluation")
    tracer.wrap(run.state, "save", "checkpoint")


def write_timeline(tracer: Tracer, path: Path) -> None:
    try:
        tracer.write(path)
    except OSError as error:
        warn(f"the timeline was not saved: {error}")


def _time_on_device(tracer: Tracer, learner: Any) -> None:
    clock, update = DeviceClock(), learner.update
    running: deque[tuple[Any, Any]] = deque()

    def timed(batch: Any) -> Any:
        start = clock.mark()
        metrics = update(batch)
        running.append((start, clock.mark()))
        while running and running[0][1].query():
            tracer.extend("device", [("update", *clock.span(*running.popleft()))])
        return metrics

    learner.update = timed
