"""One display for all the runs of a sweep: live bars on a terminal, and plain lines elsewhere."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from offpolicy.config.schema import run_length
from offpolicy.console import say
from offpolicy.experiments.grid import Point
from offpolicy.storage.run_folder import Summary

PLAIN_SECONDS = 30.0


class SweepProgress:
    """Reads each run's summary.json, so the runs need not know of it."""

    def __init__(self, total: int) -> None:
        self._total, self._ended = total, 0
        self._running: dict[str, tuple[Point, TaskID]] = {}
        self._printed = time.monotonic()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._whole = self._bars.add_task("sweep", total=total, detail="")
        self._bars.start()

    def started(self, point: Point) -> None:
        steps = run_length(point.config)
        self._running[point.name] = point, self._bars.add_task(point.name, total=steps, detail="")

    def ended(self, point: Point, failure: str | None) -> None:
        self._bars.remove_task(self._running.pop(point.name)[1])
        self._ended += 1
        summary = Summary.read(point.folder) or Summary(point.folder, "interrupted")
        outcome = f"failed: {failure}" if failure else f"{summary.status} at {_detail(summary)}"
        say(f"[{self._ended}/{self._total}] {point.name} {outcome}")

    def refresh(self) -> None:
        done, lines = float(self._ended), []
        for point, task in self._running.values():
            summary = Summary.read(point.folder) or Summary(point.folder)
            steps = min(summary.updates, point.config.train.offline_updates) + summary.env_steps
            self._bars.update(task, completed=steps, detail=_detail(summary))
            done += min(steps / run_length(point.config), 1.0)
            lines.append(f"{point.name} at {_detail(summary)}")
        self._bars.update(self._whole, completed=done, detail=f"{self._ended}/{self._total} runs")
        self._bars.refresh()
        if self._bars.disable and lines and time.monotonic() - self._printed >= PLAIN_SECONDS:
            self._printed = time.monotonic()
            say(f"[{self._ended}/{self._total}] running: {'; '.join(lines)}")

    def close(self) -> None:
        if not self._bars.disable:
            self._bars.stop()


def _detail(summary: Summary) -> str:
    score = "" if summary.eval_return is None else f", eval {summary.eval_return:.5g}"
    return f"step {summary.env_steps:,}{score}"
