"""`train`: from sources to a summary. Torch is imported only once the collectors are starting."""

import contextlib
import gc
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from collectors.errors import UnusableEnvError
from offpolicy.collection.cluster.transport import RayTransport
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.inline import InlineCollection
from offpolicy.collection.interface import Collection
from offpolicy.collection.processes import ProcessTransport
from offpolicy.collection.supervisor import Supervisor
from offpolicy.config.loading import load, to_yaml
from offpolicy.config.schema import Config
from offpolicy.console import say
from offpolicy.errors import CallbackError, ConfigError, TrainingError
from offpolicy.storage import resume_rules
from offpolicy.storage.kept_presets import kept_presets, presets_to_keep
from offpolicy.storage.run_folder import CONFIG, PRESETS, RunFolder, Summary
from offpolicy.training.stop import StopRequest


def train(
    *sources: str | os.PathLike[str] | Mapping[Any, Any],
    make_env: Callable[..., Any] | None = None,
    on_metrics: Callable[[dict[str, float]], object] | None = None,
) -> Summary:
    """Train as `offpolicy train` does, from presets, files, mappings and `key=value` strings.

    `make_env` builds the env in place of `env.id`. `on_metrics` sees every record, and stops the
    run by returning False. After SIGINT or SIGTERM the run is saved and its summary returned.
    Raises `ConfigError` for bad input and `TrainingError` for a run that fails.
    """
    stop = StopRequest()
    try:
        with stop.catching_signals():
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
        made: list[Path] = []
        try:
            made = resume_rules.check_live_path(folder.path, config)
            resume_rules.check_changes(folder.path, config)
            summary = resume_rules.already_finished(folder.path, config)
            summary = summary or _run(config, folder, env_setup, stop, on_metrics)
        except (ConfigError, UnusableEnvError) as error:
            if folder.is_new:
                folder.discard(made)
            raise ConfigError(*error.args) from error.__cause__
        except TrainingError as error:
            if folder.is_new and Summary.read(folder.path) is None:
                Summary(folder.path, "failed", str(error)).write()
            raise
        except KeyboardInterrupt:
            _mark_interrupted(folder.path, "SIGINT")
            raise
        except CallbackError as error:
            raise error.__cause__ or error from None
        except OSError as error:
            raise TrainingError(f"the run failed: {error}") from error
    _announce(summary, from_python=make_env is not None)
    return summary


def _run(
    config: Config, folder: RunFolder, env_setup: EnvSetup, stop: StopRequest, on_metrics: Any
) -> Summary:
    if folder.is_new:  # from now on, however early it is stopped, the run can be resumed
        folder.write(PRESETS, presets_to_keep(config))
        folder.write(CONFIG, _stored_form(config))
    collection = _collection(config, env_setup, stop)
    with contextlib.ExitStack() as stack:
        stack.push(lambda kind, *_: collection.close(patient=kind is not KeyboardInterrupt))
        import torch

        from offpolicy.training.build import RunBuilder
        from offpolicy.training.device import choose_device
        from offpolicy.training.loop import OUT_OF_MEMORY

        device = choose_device(config.device)
        if (info := collection.describe()) is None:
            return _mark_interrupted(folder.path, stop.reason)
        builder = RunBuilder(config, folder.path, env_setup, collection, stop, stack)
        try:
            run = builder.build(info, device, on_metrics)
        except torch.OutOfMemoryError:
            raise ConfigError(OUT_OF_MEMORY) from None
        folder.write(CONFIG, _stored_form(config))
        return run.to_end()


def _collection(config: Config, env_setup: EnvSetup, stop: StopRequest) -> Collection:
    if config.collectors.backend == "ray":
        return Supervisor(RayTransport(env_setup, config.collectors, stop), config, stop)
    if config.collectors.count:
        return Supervisor(ProcessTransport(env_setup), config, stop)
    return InlineCollection(env_setup, config.seed, stop)


def _mark_interrupted(run_dir: Path, reason: str | None) -> Summary:
    summary = Summary.read(run_dir) or Summary(run_dir)
    summary.status, summary.reason = "interrupted", reason
    summary.write(durable=False)
    return summary


def _stored_form(config: Config) -> str:
    """What `train` accepts as it is, from any working directory."""
    config = resume_rules.with_absolute_paths(config)
    config.resume = False
    return to_yaml(config, leave_out=["run_dir"])


def _announce(summary: Summary, from_python: bool) -> None:
    score = "" if summary.eval_return is None else f", evaluation return {summary.eval_return:.5g}"
    counts = (
        f"step {summary.env_steps:,} ({summary.updates:,} updates, {summary.seconds:,.0f} s{score})"
    )
    if summary.status == "finished":
        say(f"finished at {counts}")
    else:
        command = f"offpolicy resume {shlex.quote(str(summary.run_dir))}"
        if from_python:
            command = f"train(..., {{'run_dir': {str(summary.run_dir)!r}, 'resume': True}})"
        say(f"stopped by {summary.reason} at {counts}. To go on: {command}")
