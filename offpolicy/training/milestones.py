"""What falls due as the learner catches up with steps: evaluations, records and checkpoints."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from collectors.envs.adapter import Episode
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.seeds import EVALUATION_SEED, seed_for
from offpolicy.console import warn
from offpolicy.errors import CallbackError
from offpolicy.monitoring.metrics import evaluation_values
from offpolicy.monitoring.progress import Progress
from offpolicy.monitoring.writers import LogWriter
from offpolicy.storage.checkpoints import not_saved
from offpolicy.training.state import RunState

OnMetrics = Callable[[dict[str, float]], object]


@dataclass
class Milestones:
    state: RunState
    logs: LogWriter
    progress: Progress
    play: Callable[[EvaluationPlan], list[Episode]]
    film: Callable[[EvaluationPlan], bytes] | None
    on_metrics: OnMetrics | None
    min_interval: int  # the steps of one vector step, within which nothing can happen twice
    _before: tuple[float, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.config, self.stop = self.state.config, self.state.stop
        self._clip = b""
        self._first_step = self.state.step
        self._before = self._counters()

    @property
    def next_step(self) -> int | None:
        """None if only the end is left."""
        intervals = filter(None, self._intervals().values())
        step = min((self.state.step // every + 1) * every for every in intervals)
        return step if step < self.config.train.total_steps else None

    def reach(self) -> None:
        step = self.next_step or 0
        due = {name for name, every in self._intervals().items() if every and step % every == 0}
        scores = self.evaluate() if "eval" in due else {}
        if "eval" in due and not scores:
            return  # stopped half way; a resumed run evaluates here
        self.record(step, scores)
        if "checkpoint" in due and not self.stop():
            try:
                self.state.save()
            except OSError as error:
                warn(f"{not_saved(error)}. Training goes on")

    def evaluate(self) -> dict[str, float]:
        settings = self.config.eval
        if not settings.episodes:
            return {}
        self.state.updater.flush()
        # The same episodes each time, so that chance in the starts does not pick the best policy.
        seed = seed_for(self.config.seed, EVALUATION_SEED)
        plan = EvaluationPlan(settings.episodes, settings.max_steps, seed)
        if not (episodes := self.play(plan)):
            return {}
        self._clip = self.film(plan) if self.film else b""
        scores = evaluation_values(episodes)
        self.state.note_evaluation(scores["eval/mean_reward"])
        goal = self.config.train.stop_return
        if goal is not None and scores["eval/mean_reward"] >= goal:
            self.stop.ask("stop_return")
        return scores

    def record(self, step: int, scores: dict[str, float]) -> None:
        state = self.state
        state.updater.flush()
        state.step = step
        values = state.monitor.take() | self._pacing_values() | scores
        self.logs.write(step, state.seconds, values)
        if scores and self._clip:
            self.logs.write_clip(step, self._clip)
        self.progress.note(step, values)
        with contextlib.suppress(OSError):  # the logs have warned of a full disk
            state.summary().write(durable=False)
        if self.on_metrics is not None:
            try:
                verdict = self.on_metrics({"step": step, "seconds": state.seconds, **values})
            except Exception as error:
                self.on_metrics = None
                raise CallbackError from error
            if verdict is not None and not verdict:
                self.stop.ask("on_metrics")

    def _intervals(self) -> dict[str, int]:
        config = self.config
        intervals = {"log": config.log.every, "checkpoint": config.checkpoint.every}
        intervals["eval"] = config.eval.every if config.eval.episodes else 0
        return {name: every and max(every, self.min_interval) for name, every in intervals.items()}

    def _counters(self) -> tuple[float, ...]:
        state, monitor = self.state, self.state.monitor
        waits = monitor.learner_waited, monitor.collectors_waited
        return self.stop.seconds, state.updater.updates, *waits

    def _pacing_values(self) -> dict[str, float]:
        state, learner = self.state, self.state.learner
        before, self._before = self._before, self._counters()
        seconds, updates, learner_waited, collectors_waited = (
            new - old for new, old in zip(self._before, before, strict=True)
        )
        collectors = max(self.config.collectors.count, 1)
        values = {
            "time/fps": (state.step - self._first_step) / self.stop.seconds,
            "time/updates_per_second": updates / seconds,
            "time/compiled": float(state.updater.compiled),
            "train/n_updates": learner.updates,
            "replay/fill": len(state.replay.ring) / state.replay.ring.capacity,
            "pacing/learner_waiting": min(learner_waited / seconds, 1.0),
            "pacing/collectors_waiting": min(collectors_waited / collectors / seconds, 1.0),
        }
        if (earning := state.pacer.env_steps - state.schedule.anchor_steps) > 0:
            made = max(learner.updates - state.schedule.anchor_updates, 0)
            values["pacing/updates_per_step"] = made / earning
        return values
