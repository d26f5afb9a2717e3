"""A run's account of itself: its records, its summary, and how far those have got."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from offpolicy.collection.pacer import Pacer
from offpolicy.config.schema import Config
from offpolicy.errors import CallbackError
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.progress import Progress
from offpolicy.monitoring.trackers import Trackers
from offpolicy.monitoring.writers import LogWriter
from offpolicy.replay.ring import Ring
from offpolicy.storage.run_folder import Summary
from offpolicy.training.stop import StopRequest
from offpolicy.training.updater import Updater

OnMetrics = Callable[[dict[str, float]], object]


@dataclass
class Recorder:
    config: Config
    run_dir: Path
    stop: StopRequest
    ring: Ring
    pacer: Pacer
    updater: Updater
    metrics: MetricsTracker
    on_metrics: OnMetrics | None
    step: int = field(default=0, init=False)  # of the last record
    eval_return: float | None = field(default=None, init=False)
    _earlier_seconds: float = field(default=0.0, init=False)

    def begin(self, logs: LogWriter, trackers: Trackers, progress: Progress) -> None:
        """Once the run is restored, since the logs are cut back to the restored step."""
        self._logs, self._trackers, self._progress = logs, trackers, progress
        self._first_step, self._before = self.step, self._counters()

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + self.stop.seconds

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "seconds": self.seconds, "eval_return": self.eval_return}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._earlier_seconds = state["step"], state["seconds"]
        self.eval_return = state["eval_return"]

    def summary(self) -> Summary:
        return Summary(
            self.run_dir,
            env_steps=self.pacer.env_steps,
            updates=self.updater.updates,
            episodes=self.metrics.episodes,
            seconds=round(self.seconds, 3),
            eval_return=self.eval_return,
        )

    def record(self, step: int, scores: dict[str, float], clip: bytes = b"") -> None:
        self.updater.flush()
        self.step, self.eval_return = step, scores.get("eval/mean_reward", self.eval_return)
        values = self.metrics.take() | self._pacing_values() | scores
        self._logs.write(step, self.seconds, values)
        self._trackers.write(step, values)
        if clip:
            self._logs.write_clip(step, clip)
        self._progress.note(step, values)
        with contextlib.suppress(OSError):  # the logs have warned of a full disk
            self.summary().write(durable=False)
        if self.on_metrics is not None:
            try:
                verdict = self.on_metrics({"step": step, "seconds": self.seconds, **values})
            except Exception as error:
                self.on_metrics = None
                raise CallbackError from error
            if verdict is not None and not verdict:
                self.stop.ask("on_metrics")

    def _counters(self) -> tuple[float, ...]:
        waits = self.metrics.learner_waited, self.metrics.collectors_waited
        return self.stop.seconds, self.updater.updates, *waits

    def _pacing_values(self) -> dict[str, float]:
        before, self._before = self._before, self._counters()
        seconds, updates, learner_waited, collectors_waited = (
            new - old for new, old in zip(self._before, before, strict=True)
        )
        collectors = max(self.config.collectors.count, 1)
        values = {
            "time/fps": (self.step - self._first_step) / self.stop.seconds,
            "time/updates_per_second": updates / seconds,
            "time/compiled": float(self.updater.compiled),
            "train/n_updates": self.updater.updates,
            "replay/fill": len(self.ring) / self.ring.capacity,
            "pacing/learner_waiting": min(learner_waited / seconds, 1.0),
            "pacing/collectors_waiting": min(collectors_waited / collectors / seconds, 1.0),
        }
        if (ratio := self.pacer.achieved_ratio(self.updater.updates)) is not None:
            values["pacing/updates_per_step"] = ratio
        return values
