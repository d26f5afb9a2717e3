"""Which settings may differ between a stored run and the one that goes on from it."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from learners.settings import Role, Settings, names_with
from offpolicy.config import documents
from offpolicy.config.loading import load, to_yaml
from offpolicy.config.schema import FIXED, REWARDS, SCORES, Config, keys_with, map_paths, value_of
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.shared.segment import is_segment_file
from offpolicy.storage.run_folder import CONFIG, PRESETS, SAVED, Summary, checkpoint_folders


def stored_config(run_dir: Path) -> Path:
    if not (run_dir / CONFIG).is_file():
        raise ConfigError(f"{run_dir} is no run's folder: it has no {CONFIG}")
    return run_dir / CONFIG


def with_absolute_paths(config: Config) -> Config:
    config = copy.deepcopy(config)
    map_paths(config, lambda path: path if path.startswith("minari:") else os.path.abspath(path))
    return config


def stored_form(config: Config) -> str:
    """What `train` accepts as it is. A live replay in the run's folder is named from there."""
    config = with_absolute_paths(config)
    if config.run_dir and Path(live := config.replay.path or "").is_relative_to(config.run_dir):
        config.replay.path = os.path.relpath(live, config.run_dir)
    return to_yaml(replace(config, resume=False), leave_out=["run_dir"])


def require_storable(config: Config) -> None:
    """The run must be able to read its own config.yaml."""
    try:
        documents.parse(stored_form(config), "the resolved config")
    except ConfigError as error:
        raise ConfigError(f"{error}. For many demonstrations, name their folder") from None


def config_of(content: dict[str, Any], run_dir: Path) -> Config:
    """That under which a checkpoint or a policy was stored."""
    if content["config"]:
        return load([documents.parse(content["config"], "the checkpoint's config")])
    # Version 1 tells only of the learner.
    config, settings = load([run_dir / CONFIG]), Settings(**content["settings"])
    config.algo.name = content["algo"]
    for name in names_with(Role.NETWORKS):
        value = getattr(settings, name)
        setattr(config.algo, name, list(value) if isinstance(value, tuple) else value)
    return config


def scores_compare(before: Config, config: Config) -> bool:
    return not _changes(before, config, keys_with(SCORES))


def best_still_counts(stored: dict[str, Any], run_dir: Path, config: Config) -> bool:
    was_helped = stored["version"] < 3 and config.env.intervention_key  # a person's help counted
    return not was_helped and scores_compare(config_of(stored, run_dir), config)


def check_changes(run_dir: Path, config: Config) -> None:
    """Against the run's config.yaml, which can be done at once."""
    if (run_dir / CONFIG).exists():
        _require_same_fixed_keys(load([run_dir / CONFIG]), config, "Restore it, or start a new run")


def check_against_stored(
    config: Config, content: dict[str, Any], run_dir: Path, resuming: bool
) -> None:
    """Against what a checkpoint says, since config.yaml may have been edited."""
    before = config_of(content, run_dir)
    _require_same_fixed_keys(
        before, config, f"Restore the checkpoint's value in {run_dir / CONFIG}"
    )
    if resuming:
        _require_offline_updates_kept(before, config, content["run"])
    if resuming and before.env.id != config.env.id:
        warn(f"the run was stored with env.id={before.env.id}; make_env must build the same task")
    for change in _changes(before, config, keys_with(REWARDS)).values():
        warn(f"{change}, so the stored rewards may be stale" if resuming else change)


def require_same_stages(stored: Mapping[str, str], found: Mapping[str, str | None]) -> None:
    """By their marks, so that a file may move, but not change."""
    for key in stored.keys() | found.keys():
        before, now = (marks.get(key) or "not set" for marks in (stored, found))
        if before != now:
            raise ConfigError(
                f"{key} was {before}, and is now {now}. The policy and the stored rows fit only "
                "the first. Restore it, or start a new run"
            )


def _require_same_fixed_keys(before: Config, config: Config, remedy: str) -> None:
    changes = _changes(before, config, keys_with(FIXED, Role.NETWORKS))
    if _file_names(before.demos.path) == _file_names(config.demos.path):
        changes.pop("demos.path", None)  # the run has its own copy, so they may have moved
    if config.env.id is None:  # make_env builds it, and the first release stored an id all the same
        changes.pop("env.id", None)
    elif before.env.id is None:
        raise ConfigError(
            f"env.id is {config.env.id!r}, but this run's env came from make_env=. Resume it with "
            "train(..., make_env=), and give `eval` an env.id on its command line"
        )
    if changes:
        raise ConfigError(
            *(f"{one}; it cannot change within a run. {remedy}" for one in changes.values())
        )


def _file_names(paths: list[str]) -> list[str]:
    return [Path(path).name for path in paths]


def _require_offline_updates_kept(before: Config, config: Config, run: dict[str, Any]) -> None:
    """Records count them, so they can only be added to, and only before the first env step."""
    earlier, wanted = before.train.offline_updates, config.train.offline_updates
    if wanted < earlier or (wanted > earlier and run["env_steps"]):
        raise ConfigError(
            f"train.offline_updates was {earlier} and is now {wanted}; it can only grow, and only "
            "until the first env step. Restore it, or start a new run with init_from"
        )


def _changes(before: Config, config: Config, keys: list[str]) -> dict[str, str]:
    return {
        key: f"{key} was {value_of(before, key)!r} and is now {value_of(config, key)!r}"
        for key in keys
        if value_of(before, key) != value_of(config, key)
    }


def find_live_path(run_dir: Path, config: Config) -> None:
    """One that was stored as inside the run's folder has moved with it."""
    if config.replay.path and config.replay.path == _stored_live_path(run_dir):
        config.replay.path = os.path.abspath(run_dir / config.replay.path)


def _stored_live_path(run_dir: Path) -> str | None:
    is_run = (run_dir / CONFIG).exists()
    return load([run_dir / CONFIG]).replay.path if is_run else None


def check_live_path(run_dir: Path, config: Config) -> list[Path]:
    """Only a run's own live replay may be replaced. Returns the file that the run will make."""
    if config.replay.path is None:
        return []
    path = Path(os.path.abspath(config.replay.path))
    before = (stored := _stored_live_path(run_dir)) and os.path.abspath(run_dir / stored)
    if path.exists() and not (before == str(path) and is_segment_file(path)):
        raise ConfigError(f"replay.path {path} exists; choose another, or remove the file")
    return [] if path.exists() else [path]


def already_finished(run_dir: Path, config: Config) -> Summary | None:
    summary = Summary.read(run_dir)
    if summary is None or summary.status != "finished":
        return None
    goal, reached = config.train.stop_return, summary.eval_return
    good_enough = goal is not None and reached is not None and reached >= goal
    good_enough = good_enough and scores_compare(load([run_dir / CONFIG]), config)
    done = summary.env_steps >= config.train.total_steps
    done &= summary.updates >= config.train.offline_updates
    return summary if good_enough or done else None


def require_checkpoints_kept(run_dir: Path) -> None:
    """Only a run that never had a checkpoint may start again."""
    saved = (run_dir / SAVED).exists()
    if (summary := Summary.read(run_dir)) and not (run_dir / PRESETS).exists():
        stopped = summary.status in ("finished", "interrupted")
        saved |= stopped and summary.env_steps > 0  # format 1 has no mark
    if saved and not checkpoint_folders(run_dir):
        raise ConfigError(
            f"{run_dir} has no checkpoint left to go on from. Restore one from a copy, or start a "
            "new run in another folder"
        )
