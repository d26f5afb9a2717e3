"""Drives a run to its end, and leaves it in order however that end comes."""

import contextlib
import traceback

import torch

from collectors.errors import UnusableEnvError
from offpolicy.console import say, warn
from offpolicy.errors import CallbackError, TrainingError
from offpolicy.storage.checkpoints import not_saved
from offpolicy.storage.run_folder import Summary
from offpolicy.training.loop import Run
from offpolicy.training.pacing import advice
from offpolicy.training.updater import DivergedError

OUT_OF_MEMORY = (
    "the device ran out of memory. Lower algo.batch_size or algo.hidden; or, if the replay is "
    "mirrored there, lower replay.capacity or set replay.transfer=pinned"
)


class CheckpointError(TrainingError):
    pass


def run_to_end(run: Run) -> Summary:
    state, began = run.state, run.state.stop.seconds
    state.summary().write()
    try:
        complete = run.loop()
        # A finished run that is resumed has its last record already.
        unrecorded = state.pacer.env_steps > state.step
        scores = run.milestones.evaluate() if complete and unrecorded else {}
        complete &= bool(scores) or not (unrecorded and state.config.eval.episodes)
        run.collection.close()
        _record_last(run, scores, complete)
        try:
            state.save()
            state.checkpoints.wait()
        except OSError as error:
            raise CheckpointError(not_saved(error)) from error
    except Exception as error:
        if (failure := _fail(run, error)) is error:
            raise
        raise failure from error
    summary = state.summary()
    summary.reason = "total_steps" if complete else state.stop.reason
    summary.status = (
        "finished" if summary.reason in ("total_steps", "stop_return") else "interrupted"
    )
    summary.write()
    run.milestones.progress.close()
    if summary.status == "finished" or summary.reason == "max_seconds":
        waits = state.monitor.learner_waited, state.monitor.collectors_waited
        say(advice(state.config, state.stop.seconds - began, *waits))
    return summary


def _record_last(run: Run, scores: dict[str, float], complete: bool) -> None:
    state, milestones = run.state, run.milestones
    step = min(state.pacer.env_steps, state.schedule.steps_covered(state.updater.updates))
    if not complete:  # what is due next, or at the end, is left to the resumed run
        step = min(step, (milestones.next_step or state.pacer.total_steps) - 1)
    if step > state.step:
        milestones.record(step, scores)


def _fail(run: Run, error: Exception) -> Exception:
    """Save what is sound, and return the exception to raise."""
    state = run.state
    with contextlib.suppress(Exception):
        run.collection.close()
    if isinstance(error, UnusableEnvError) and not state.updater.updates:
        return error
    if isinstance(error, torch.OutOfMemoryError):
        error = TrainingError(OUT_OF_MEMORY)
    try:
        # Any other exception may have come from the middle of an update.
        between_updates = isinstance(error, TrainingError | CallbackError | UnusableEnvError)
        if between_updates and not isinstance(error, DivergedError | CheckpointError):
            _record_last(run, {}, complete=False)
            state.save()
        state.checkpoints.wait()
    except Exception as second:
        warn(not_saved(second) if isinstance(second, OSError) else f"nothing was saved: {second}")
    summary = state.summary()
    summary.status, summary.reason = "failed", str(error) or repr(error.__cause__)
    with contextlib.suppress(OSError):
        summary.write()
    if isinstance(error, TrainingError | CallbackError):
        return error
    return TrainingError(f"the run failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
