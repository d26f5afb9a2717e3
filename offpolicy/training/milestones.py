"""What falls due as the learner catches up with steps: evaluations, records and checkpoints."""

from dataclasses import dataclass, field

from offpolicy.collection.interface import Collection, EnvInfo
from offpolicy.config.modes import Mode
from offpolicy.config.schema import Config
from offpolicy.console import say, warn
from offpolicy.evaluation.evaluator import Evaluation, Evaluator, PolicySnapshot, cut_warning
from offpolicy.monitoring.metrics import evaluation_values
from offpolicy.storage.best import BestPolicy
from offpolicy.training.records import Recorder
from offpolicy.training.state import RunState
from offpolicy.training.stop import StopRequest


def intervals_for(config: Config, info: EnvInfo) -> dict[str, int]:
    """In steps, with 0 for never. Nothing can happen twice within one vector step."""
    intervals = {"log": config.log.every, "checkpoint": config.checkpoint.every}
    intervals["eval"] = _evaluation_interval(config, info) if config.eval.episodes else 0
    return {name: every and max(every, info.num_envs) for name, every in intervals.items()}


def _evaluation_interval(config: Config, info: EnvInfo) -> int:
    """Borrowing a batch cuts its episodes, and training must still see how they end."""
    every, envs = config.eval.every, info.num_envs * max(config.collectors.count, 1)
    if not (0 < every < config.train.total_steps and Mode.of(config).evaluation_borrows):
        return every
    if info.finishes_episodes:
        return every
    cause = (
        "evaluation borrows the collector's envs and cuts their episodes, which with "
        f"eval.every={every} is after {max(every // envs, 1):,} steps of each"
    )
    if info.time_limit is None:
        warn(f"{cause}. If episodes last longer, raise it")
    elif every < info.time_limit * envs:
        every = 2 * info.time_limit * envs
        say(f"{cause}. They last up to {info.time_limit:,}, so it comes every {every:,} steps")
    return every


@dataclass
class Milestones:
    config: Config
    stop: StopRequest
    state: RunState
    recorder: Recorder
    evaluator: Evaluator
    best: BestPolicy
    collection: Collection
    intervals: dict[str, int]
    _warned_of_cut: bool = field(default=False, init=False)
    _checkpoint_due: bool = field(default=False, init=False)

    @property
    def evaluates(self) -> bool:
        return self.config.eval.episodes > 0

    @property
    def next_step(self) -> int | None:
        """None if only the end is left."""
        intervals = filter(None, self.intervals.values())
        step = min((self.recorder.step // every + 1) * every for every in intervals)
        return step if step < self.recorder.clock.length else None

    def begin(self) -> None:
        """Take up the evaluation that a resumed run had not finished."""
        if self.state.pending is not None and self.evaluates:
            self.evaluator.submit(self.state.pending)
            if not self.evaluator.in_background:
                self.await_pending()
        else:
            self.state.pending = None
            self.recorder.release_all()

    def poll(self) -> None:
        # An inline run repeats exactly, so it takes results only where it would wait for them.
        ready = self.state.pending is not None and self.config.collectors.count > 0
        if ready and (evaluation := self.evaluator.poll(wait=False)):
            self._release(evaluation)

    def reach(self) -> None:
        step = self.next_step or 0
        due = {name for name, every in self.intervals.items() if every and step % every == 0}
        if "eval" not in due:
            self.record(step, None)
        elif not self._evaluate_and_record(step):
            return  # stopped half way; a resumed run evaluates here
        self.state.checkpoints.report_failure(wait=False)
        # While a large one is still being written, the next waits for a later milestone.
        self._checkpoint_due |= "checkpoint" in due
        if self._checkpoint_due and not (self.stop() or self.state.checkpoints.busy):
            self._checkpoint_due = False
            self.save()

    def await_pending(self) -> bool:
        """False if the run is to stop instead of going on."""
        if self.state.pending is not None and (evaluation := self._await_result()):
            self._release(evaluation)
        return not self.stop()

    def evaluate(self, step: int) -> Evaluation | None:
        """None if the run was stopped meanwhile. No other evaluation may be pending."""
        self._submit(step)
        return self._await_result()

    def record(self, step: int, evaluation: Evaluation | None) -> None:
        if evaluation is None:
            self.recorder.record(step, {})
        else:
            self.recorder.record(step, self._judge(evaluation), evaluation.clip)

    def save(self) -> None:
        self.recorder.updater.require_finite()
        self.best.save()
        self.state.save()

    def _evaluate_and_record(self, step: int) -> bool:
        if self.evaluator.in_background:
            if going_on := self.await_pending():
                self.state.pending = self._submit(step)
                self.recorder.hold(step)
            return going_on
        if evaluation := self.evaluate(step):
            self.record(step, evaluation)
        return evaluation is not None

    def _submit(self, step: int) -> PolicySnapshot:
        self.recorder.updater.flush()
        self.evaluator.submit(snapshot := self.state.snapshot(step))
        return snapshot

    def _await_result(self) -> Evaluation | None:
        while not self.stop():
            if evaluation := self.evaluator.poll(wait=True):
                return evaluation
            self.collection.poll()
        return None

    def _release(self, evaluation: Evaluation) -> None:
        self.state.pending = None
        self.recorder.release_first(self._judge(evaluation), evaluation.clip)
        if self.stop.reason in ("stop_return", "on_metrics"):
            self.state.earned = evaluation.snapshot
        self.recorder.release_all()

    def _judge(self, evaluation: Evaluation) -> dict[str, float]:
        """Its scores, which may make the policy the best, or end the run."""
        if not self._warned_of_cut and (message := cut_warning(evaluation.played.episodes)):
            self._warned_of_cut = True
            warn(message)
        scores = evaluation_values(evaluation.played)
        scores |= self.recorder.diagnosis.of_evaluation(evaluation.played)
        if (score := scores.get("eval/mean_reward")) is not None:
            self.best.offer(score, evaluation.snapshot.content)
            goal = self.config.train.stop_return
            if goal is not None and score >= goal:
                self.stop.ask("stop_return")
        return scores
