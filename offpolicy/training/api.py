"""`train`: from sources to a summary. Torch is imported only once the collectors are starting."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from collectors.errors import UnusableEnvError
from collectors.support.streams import forgiving_streams
from offpolicy.collection.cluster.transport import RayTransport
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.inline import InlineCollection
from offpolicy.collection.interface import Collection
from offpolicy.collection.processes import ProcessTransport
from offpolicy.collection.supervised import SupervisedCollection
from offpolicy.config.loading import load
from offpolicy.console import command_line, say
from offpolicy.errors import CallbackError, ConfigError, TrainingError
from offpolicy.evaluation.background import BackgroundPlayer
from offpolicy.extras import require_extra
from offpolicy.storage import resume_rules
from offpolicy.storage.kept_presets import kept_presets, presets_to_keep
from offpolicy.storage.run_folder import CONFIG, PRESETS, RunFolder, Summary
from offpolicy.training.stop import StopRequest

if TYPE_CHECKING:
    from offpolicy.training.build import RunBuilder
    from offpolicy.training.loop import Run


def train(
    *sources: str | os.PathLike[str] | Mapping[Any, Any],
    make_env: Callable[..., Any] | None = None,
    on_metrics: Callable[[dict[str, float]], object] | None = None,
) -> Summary:
    """Train as `offpolicy train` does, from presets, files, mappings and `key=value` strings.

    `make_env` builds the env in place of `env.id`. `on_metrics` sees every record, and stops the
    run by returning False. After a signal to stop, the run is saved and its summary returned.
    Raises `ConfigError` for bad input and `TrainingError` for a run that fails.
    """
    stop = StopRequest()
    try:
        with stop.catching_signals(), forgiving_streams():
            return train_until(stop, sources, make_env, on_metrics)
    finally:
        gc.collect()  # the run's parts refer to each other, and hold its shared memory


def train_until(
    stop: StopRequest,
    sources: Any,
    make_env: Callable[..., Any] | None = None,
    on_metrics: Callable[[dict[str, float]], object] | None = None,
) -> Summary:
    config = load(sources, find_env=make_env is None, find_learner=True, kept_presets=kept_presets)
    env_setup = EnvSetup.of(config, make_env)
    stop.max_seconds = config.train.max_seconds
    with contextlib.closing(RunFolder(config)) as folder:
        if make_env is not None:
            config.env.id = None  # or `resume` and `eval` would take that env for this one
        made: list[Path] = []
        try:
            resume_rules.require_storable(config)
            resume_rules.find_live_path(folder.path, config)
            made = resume_rules.check_live_path(folder.path, config)
            if not folder.is_blank:
                resume_rules.check_changes(folder.path, config)
            summary = resume_rules.already_finished(folder.path, config)
            summary = summary or _run(folder, env_setup, stop, on_metrics)
        except (ConfigError, UnusableEnvError) as error:
            if folder.is_new:
                folder.discard(made)
            elif _status(folder.held) == "running":
                _mark(folder.held, "failed", str(error))
            raise ConfigError(*error.args) from error.__cause__
        except KeyboardInterrupt:
            _mark(folder.held, "interrupted", "SIGINT")
            raise
        except CallbackError as error:
            raise error.__cause__ or error from None
        except BaseException as error:
            _mark(
                folder.held, "failed", str(error) if isinstance(error, Exception) else repr(error)
            )
            if isinstance(error, OSError):
                raise TrainingError(f"the run failed: {error}") from error
            raise
        summary.run_dir = folder.name
    _announce(summary, from_python=make_env is not None)
    return summary


@contextlib.contextmanager
def built_run(
    folder: RunFolder, env_setup: EnvSetup, stop: StopRequest, on_metrics: Any = None
) -> Iterator["tuple[RunBuilder, Run] | None"]:
    """A run whose collectors wait for its loop, or None if it was stopped first."""
    config, built = env_setup.config, None
    for tracker in config.log.trackers:
        require_extra(tracker)
    with contextlib.ExitStack() as stack:
        with stop.excusing_crashes():
            collection = _collection(env_setup, stop)
            stack.push(lambda kind, *_: collection.close(patient=kind is not KeyboardInterrupt))
            background = _background_player(env_setup, collection, stop, stack)
            import torch

            from offpolicy.training.build import RunBuilder
            from offpolicy.training.device import choose_device
            from offpolicy.training.loop import OUT_OF_MEMORY

            device = choose_device(config.device)
            if info := collection.describe():
                builder = RunBuilder(
                    config, folder, env_setup, collection, background, stop, stack, info
                )
                try:
                    built = builder, builder.build(device, on_metrics)
                except torch.OutOfMemoryError:
                    raise ConfigError(OUT_OF_MEMORY) from None
        yield built


def _run(folder: RunFolder, env_setup: EnvSetup, stop: StopRequest, on_metrics: Any) -> Summary:
    config = env_setup.config
    resume_rules.require_checkpoints_kept(folder.path)
    if folder.is_blank:  # from now on, however early it is stopped, the run can be resumed
        folder.write(PRESETS, presets_to_keep(config))
        folder.write(CONFIG, resume_rules.stored_form(config))
    # A simulator that takes its seed only when it is built must not repeat itself after a resume.
    env_setup = env_setup.reseeded((Summary.read(folder.path) or Summary(folder.path)).env_steps)
    with built_run(folder, env_setup, stop, on_metrics) as built:
        if built is None:
            return _mark(folder.held, "interrupted", stop.reason)
        builder, run = built
        say(f"{builder.description}, writing to {folder.given_path}")
        folder.write(CONFIG, resume_rules.stored_form(config))
        return run.to_end()


def _collection(env_setup: EnvSetup, stop: StopRequest) -> Collection:
    config = env_setup.config
    if config.collectors.backend == "ray":
        return SupervisedCollection(RayTransport(config.collectors, stop), env_setup, stop)
    if config.collectors.count:
        return SupervisedCollection(ProcessTransport(), env_setup, stop)
    return InlineCollection(env_setup, config.seed, stop)


def _background_player(
    env_setup: EnvSetup, collection: Collection, stop: StopRequest, stack: contextlib.ExitStack
) -> BackgroundPlayer | None:
    if not env_setup.mode.evaluates_in_background:
        return None
    if env_setup.mode.is_batched:
        collection.describe()  # if a simulator allows one batch, the collector must get it
    player = BackgroundPlayer(env_setup, stop)
    stack.push(lambda kind, *_: player.close(patient=kind is not KeyboardInterrupt))
    return player


def _status(run_dir: Path) -> str | None:
    return summary.status if (summary := Summary.read(run_dir)) else None


def _mark(run_dir: Path, status: Literal["interrupted", "failed"], reason: str | None) -> Summary:
    """For an end that the run's loop did not see. The counters stay as last written."""
    summary = Summary.read(run_dir) or Summary(run_dir)
    summary.status, summary.reason = status, reason
    with contextlib.suppress(OSError):
        summary.write(durable=False)
    return summary


def _announce(summary: Summary, from_python: bool) -> None:
    score = "" if summary.eval_return is None else f", evaluation return {summary.eval_return:.5g}"
    counts = (
        f"step {summary.env_steps:,} ({summary.updates:,} updates, {summary.seconds:,.0f} s{score})"
    )
    if summary.status == "finished":
        say(f"finished at {counts}")
    else:
        command = command_line("resume", summary.run_dir)
        if from_python:
            command = f"train(..., {{'run_dir': {str(summary.run_dir)!r}, 'resume': True}})"
        say(f"stopped by {summary.reason} at {counts}. To go on: {command}")
