"""A run's account of itself: its records, its summary, and how far those have got."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from offpolicy.collection.pacer import FreePacer, Pacer
from offpolicy.console import say, warn
from offpolicy.errors import CallbackError
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.progress import ProgressBar, advice, advice_without_pacing
from offpolicy.monitoring.trackers import Trackers
from offpolicy.monitoring.writers import LogWriter
from offpolicy.replay.ring import Ring
from offpolicy.storage.run_folder import Summary
from offpolicy.training.clock import Clock
from offpolicy.training.diagnosis import Diagnosis
from offpolicy.training.stop import StopRequest
from offpolicy.training.updater import Updater

SUMMARY_SECONDS = 0.5  # replacing a file takes longer than a small update

OnMetrics = Callable[[dict[str, float]], object]


class Record(NamedTuple):
    step: int
    seconds: float
    values: dict[str, float]


@dataclass
class Recorder:
    """Records go out in step order, so one that waits for its scores holds back those after it."""

    collectors: int
    action_repeat: int
    run_dir: Path
    stop: StopRequest
    ring: Ring
    pacer: Pacer
    clock: Clock
    updater: Updater
    metrics: MetricsTracker
    diagnosis: Diagnosis
    on_metrics: OnMetrics | None
    step: int = field(default=0, init=False)  # of the last record
    eval_return: float | None = field(default=None, init=False)
    _earlier_seconds: float = field(default=0.0, init=False)
    _summary_due: float = field(default=0.0, init=False)
    _held: list[Record] = field(default_factory=list, init=False)

    def begin(self, logs: LogWriter, trackers: Trackers, progress: ProgressBar) -> None:
        """Once the run is restored, since the logs are cut back to the restored step."""
        self._logs, self._trackers, self.progress = logs, trackers, progress
        self._first_step, self._before = self.step, self._counters()

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + self.stop.seconds

    @property
    def final_step(self) -> int:
        """Up to here, what the logs hold will not change."""
        return self._held[0].step - 1 if self._held else self.step

    def state_dict(self) -> dict[str, Any]:
        state = {"step": self.step, "seconds": self.seconds, "eval_return": self.eval_return}
        return state | {"held": json.dumps(self._held)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._earlier_seconds = state["step"], state["seconds"]
        self.eval_return = state["eval_return"]
        self._held = [Record(*record) for record in json.loads(state.get("held", "[]"))]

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
        self.hold(step)
        if len(self._held) == 1:
            self.release_first(scores, clip)

    def hold(self, step: int) -> None:
        self.updater.flush()
        self.step = step
        values = self.metrics.take() | self.diagnosis.of_learner() | self._pacing_values()
        self._held.append(Record(step, self.seconds, values))

    def release_all(self) -> None:
        while self._held:
            self.release_first({})

    def show_held(self) -> None:
        """For a run that ends first. If it is resumed, they are replaced, with their scores."""
        for record in self._held:
            self._write(record)

    def release_first(self, scores: dict[str, float], clip: bytes = b"") -> None:
        step, seconds, values = self._held.pop(0)
        values |= scores
        self.eval_return = scores.get("eval/mean_reward", self.eval_return)
        self._write(Record(step, seconds, values))
        if clip:
            self._logs.write_clip(step, clip)
        self.progress.note(step, values)
        if scores or self.seconds >= self._summary_due:
            self._summary_due = self.seconds + SUMMARY_SECONDS
            with contextlib.suppress(OSError):  # the logs have warned of a full disk
                self.summary().write(durable=False)
        if self.on_metrics is not None:
            try:
                verdict = self.on_metrics({"step": step, "seconds": seconds, **values})
            except Exception as error:
                self.on_metrics = None
                raise CallbackError from error
            if verdict is not None and not verdict:
                self.stop.ask("on_metrics")

    def last_words(self, seconds: float, can_grow: bool) -> None:
        waits = self.metrics.learner_waited, self.metrics.collectors_waited
        if isinstance(self.pacer, FreePacer):
            say(advice_without_pacing(seconds, self.metrics.learner_waited))
        else:
            say(advice(self.collectors, can_grow, seconds, *waits))
        for message in self.diagnosis.last_words():
            warn(message)

    def _write(self, record: Record) -> None:
        self._logs.write(*record)
        self._trackers.write(record.step, record.values)

    def _counters(self) -> tuple[float, ...]:
        waits = self.metrics.learner_waited, self.metrics.collectors_waited
        return self.stop.seconds, self.updater.updates, *waits

    def _pacing_values(self) -> dict[str, float]:
        before, self._before = self._before, self._counters()
        seconds, updates, learner_waited, collectors_waited = (
            new - old for new, old in zip(self._before, before, strict=True)
        )
        collectors = max(self.collectors, 1)
        first, env_steps = map(self.clock.env_steps_at, (self._first_step, self.step))
        values = {
            "time/fps": (env_steps - first) / self.stop.seconds,
            "time/updates_per_second": updates / seconds,
            "time/compiled": float(self.updater.compiled),
            "train/n_updates": self.updater.updates,
            "replay/fill": len(self.ring) / self.ring.capacity,
            "pacing/learner_waiting": min(learner_waited / seconds, 1.0),
            "pacing/collectors_waiting": min(collectors_waited / collectors / seconds, 1.0),
        }
        values |= self.clock.values(self.step)
        if (repeat := self.action_repeat) > 1:
            values["time/frames"] = env_steps * repeat
        if (ratio := self.pacer.achieved_ratio(self.updater.updates)) is not None:
            values["pacing/updates_per_step"] = ratio
        return values
