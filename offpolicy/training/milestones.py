"""What falls due as the learner catches up with steps: evaluations, records and checkpoints."""

from dataclasses import dataclass, field

from offpolicy.collection.interface import Collection
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.evaluation.evaluator import Evaluation, Evaluator, cut_warning
from offpolicy.monitoring.metrics import evaluation_values
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.training.records import Recorder
from offpolicy.training.state import RunState
from offpolicy.training.stop import StopRequest
from offpolicy.training.updater import Updater


@dataclass
class Milestones:
    config: Config
    stop: StopRequest
    state: RunState
    updater: Updater
    recorder: Recorder
    evaluator: Evaluator
    checkpoints: Checkpoints
    collection: Collection
    min_interval: int  # the steps of one vector step, within which nothing can happen twice
    _warned_of_cut: bool = field(default=False, init=False)
    _checkpoint_due: bool = field(default=False, init=False)

    @property
    def next_step(self) -> int | None:
        """None if only the end is left."""
        intervals = filter(None, self._intervals().values())
        step = min((self.recorder.step // every + 1) * every for every in intervals)
        return step if step < self.config.train.total_steps else None

    def reach(self) -> None:
        step = self.next_step or 0
        due = {name for name, every in self._intervals().items() if every and step % every == 0}
        evaluation = self.evaluate(step) if "eval" in due else None
        if "eval" in due and evaluation is None:
            return  # stopped half way; a resumed run evaluates here
        self.record(step, evaluation)
        self.checkpoints.report_failure(wait=False)
        # While a large one is still being written, the next waits for a later milestone.
        self._checkpoint_due |= "checkpoint" in due
        if self._checkpoint_due and not (self.stop() or self.checkpoints.busy):
            self._checkpoint_due = False
            self.save()

    def evaluate(self, step: int) -> Evaluation | None:
        """None if the run was stopped meanwhile."""
        self.updater.flush()
        self.evaluator.submit(self.state.snapshot(step))
        while not self.stop():
            if evaluation := self.evaluator.poll():
                return evaluation
            self.collection.poll()
        return None

    def record(self, step: int, evaluation: Evaluation | None) -> None:
        if evaluation is None:
            self.recorder.record(step, {})
            return
        if not self._warned_of_cut and (message := cut_warning(evaluation.episodes)):
            self._warned_of_cut = True
            warn(message)
        scores = evaluation_values(evaluation.episodes)
        self.checkpoints.offer_best(scores["eval/mean_reward"], evaluation.snapshot.content)
        goal = self.config.train.stop_return
        if goal is not None and scores["eval/mean_reward"] >= goal:
            self.stop.ask("stop_return")
        self.recorder.record(step, scores, evaluation.clip)

    def save(self) -> None:
        self.updater.require_finite()
        self.state.save()

    def _intervals(self) -> dict[str, int]:
        config = self.config
        intervals = {"log": config.log.every, "checkpoint": config.checkpoint.every}
        intervals["eval"] = config.eval.every if config.eval.episodes else 0
        return {name: every and max(every, self.min_interval) for name, every in intervals.items()}
