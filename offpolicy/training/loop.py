"""The run loop, and how a run is left in order however its end comes."""

import contextlib
import math
import time
import traceback
from dataclasses import dataclass

import torch

from collectors.errors import UnusableEnvError
from offpolicy.console import warn
from offpolicy.errors import CallbackError, TrainingError
from offpolicy.evaluation.evaluator import Evaluation
from offpolicy.storage.checkpoints import not_saved
from offpolicy.storage.run_folder import Summary
from offpolicy.tracing import Tracer
from offpolicy.training.milestones import Milestones
from offpolicy.training.threads import ThreadBudget
from offpolicy.training.updater import DivergedError

OUT_OF_MEMORY = (
    "the device ran out of memory. Lower algo.batch_size or algo.hidden; or, if the replay is "
    "mirrored there, lower replay.capacity or set replay.transfer=pinned"
)


class CheckpointError(TrainingError):
    pass


@dataclass
class Run:
    milestones: Milestones
    threads: ThreadBudget
    can_grow: bool  # whether there could be more envs

    def __post_init__(self) -> None:
        milestones, recorder = self.milestones, self.milestones.recorder
        self.stop, self.collection, self.recorder = milestones.stop, milestones.collection, recorder
        self.pacer, self.clock, self.updater = recorder.pacer, recorder.clock, recorder.updater
        self.checkpoints = milestones.state.checkpoints

    def to_end(self) -> Summary:
        began = self.stop.seconds
        self.recorder.summary().write()
        try:
            complete = self._train_and_save()
        except Exception as error:
            if (failure := self._fail(error)) is error:
                raise
            raise failure from error
        finally:
            self.recorder.show_held()
        summary = self.recorder.summary()
        summary.reason = "total_steps" if complete else self.stop.reason
        finished = summary.reason in ("total_steps", "stop_return")
        summary.status = "finished" if finished else "interrupted"
        summary.write()
        self.recorder.progress.close()
        if finished or summary.reason == "max_seconds":
            self.recorder.last_words(self.stop.seconds - began, self.can_grow)
        return summary

    def trace(self, tracer: Tracer) -> None:
        self.updater.trace(tracer)
        tracer.wrap(self, "_wait_for_rows", "waiting")
        tracer.wrap(self.milestones, "evaluate", "evaluation")
        tracer.wrap(self.milestones, "await_pending", "evaluation")
        tracer.wrap(self.milestones, "save", "checkpoint")

    def _loop(self) -> bool:
        """Update, wait and keep records. True once all steps, updates and records are done."""
        clock, updater = self.clock, self.updater
        self._let_collectors_on()
        self.milestones.begin()
        while not self.stop():
            self.collection.poll()
            self.threads.adjust()
            over, available = self.pacer.collection_over, clock.available
            caught_up = clock.caught_up(updater.updates)
            self.recorder.progress.advance(caught_up)
            milestone = self.milestones.next_step or math.inf
            owed = clock.updates_due(int(min(available, milestone))) - updater.updates
            if owed > 0:
                updater.update(owed, caught_up / clock.length, self.collection.poll)
                self._let_collectors_on()
            elif milestone <= available:
                self.milestones.reach()
            elif over:
                return self.milestones.await_pending()
            else:
                self._wait_for_rows()
            self.milestones.poll()
        return False

    def _wait_for_rows(self) -> None:
        start = time.monotonic()
        self.updater.flush()
        self.collection.wait()
        self.recorder.metrics.learner_waited += time.monotonic() - start

    def _let_collectors_on(self) -> None:
        self.updater.publish(self.pacer.steps_covered(self.updater.updates))
        if self.pacer.allow(self.updater.updates):
            self.collection.wake()

    def _train_and_save(self) -> bool:
        """Train, then make the last evaluation, record and checkpoint. True if nothing is left."""
        complete, evaluation = False, None
        with self.stop.excusing_crashes():
            trained = self._loop()
            # A finished run that is resumed has its last record already.
            step = self.clock.available
            due = trained and self.milestones.evaluates and step > self.recorder.step
            evaluation = self.milestones.evaluate(step) if due else None
            complete = trained and not (due and evaluation is None)
        self.collection.close()
        self._record_last(evaluation, complete)
        try:
            self.milestones.save()
            self.checkpoints.wait()
        except OSError as error:
            raise CheckpointError(not_saved(error)) from error
        return complete

    def _record_last(self, evaluation: Evaluation | None, complete: bool) -> None:
        step = self.clock.caught_up(self.updater.updates)
        if not complete:  # what is due next, or at the end, is left to the resumed run
            step = min(step, (self.milestones.next_step or self.clock.length) - 1)
        if step > self.recorder.step:
            self.milestones.record(step, evaluation)

    def _fail(self, error: Exception) -> Exception:
        """Save what is sound, and return the exception to raise."""
        with contextlib.suppress(Exception):
            self.collection.close()
        if isinstance(error, UnusableEnvError) and not self.updater.updates:
            return error
        if isinstance(error, torch.OutOfMemoryError):
            error = TrainingError(OUT_OF_MEMORY)
        try:
            unsound = self.updater.inside_update or isinstance(
                error, DivergedError | CheckpointError
            )
            # With no step and no update, the folder stays free.
            if (self.pacer.env_steps or self.updater.updates) and not unsound:
                self._record_last(None, complete=False)
                self.milestones.save()
            self.checkpoints.wait()
        except Exception as second:
            warn(
                not_saved(second) if isinstance(second, OSError) else f"nothing was saved: {second}"
            )
        summary = self.recorder.summary()
        summary.status, summary.reason = "failed", str(error) or repr(error.__cause__)
        with contextlib.suppress(OSError):
            summary.write()
        if isinstance(error, TrainingError | CallbackError):
            return error
        if isinstance(error, UnusableEnvError):
            return TrainingError(str(error))
        trace = "".join(traceback.format_exception(error)).rstrip()
        return TrainingError(f"the run failed:\n{trace}")
