"""Which settings may differ between a stored run and the one that goes on from it."""

import copy
import os
from pathlib import Path

from learners.settings import Role
from offpolicy.config.loading import load
from offpolicy.config.schema import FIXED, PATH, REWARDS, Config, assign, keys_with, value_of
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.shared.segment import is_segment_file
from offpolicy.storage.run_folder import CONFIG, Summary


def stored_config(run_dir: Path) -> Path:
    if not (run_dir / CONFIG).is_file():
        raise ConfigError(f"{run_dir} is no run's folder: it has no {CONFIG}")
    return run_dir / CONFIG


def with_absolute_paths(config: Config) -> Config:
    config = copy.deepcopy(config)
    for key in keys_with(PATH):
        if (path := value_of(config, key)) and not path.startswith("minari:"):
            assign(config, key, os.path.abspath(path))
    return config


def check_changes(run_dir: Path, config: Config) -> None:
    if not (run_dir / CONFIG).exists():
        return
    before = load([run_dir / CONFIG])
    fixed = keys_with(FIXED, Role.NETWORKS)
    changes = {
        key: f"{key} was {value_of(before, key)!r} and is now {value_of(config, key)!r}"
        for key in (*fixed, *keys_with(REWARDS))
        if value_of(before, key) != value_of(config, key)
    }
    if refused := [changes[key] for key in fixed if key in changes]:
        remedy = "it cannot change within a run. Restore it, or start a new run"
        raise ConfigError(*(f"{change}; {remedy}" for change in refused))
    for change in changes.values():
        warn(f"{change}, so the stored rewards may be stale")


def check_live_path(run_dir: Path, config: Config) -> list[Path]:
    """Only a run's own live replay may be replaced. Returns the file that the run will make."""
    if config.replay.path is None:
        return []
    path = Path(os.path.abspath(config.replay.path))
    before = load([run_dir / CONFIG]).replay.path if (run_dir / CONFIG).exists() else None
    if path.exists() and not (before == str(path) and is_segment_file(path)):
        raise ConfigError(f"replay.path {path} exists; choose another, or remove the file")
    return [path]


def already_finished(run_dir: Path, config: Config) -> Summary | None:
    summary = Summary.read(run_dir)
    if summary is None or summary.status != "finished":
        return None
    goal, reached = config.train.stop_return, summary.eval_return
    good_enough = goal is not None and reached is not None and reached >= goal
    if good_enough or summary.env_steps >= config.train.total_steps:
        return summary
    if not any(run_dir.glob("checkpoints/[0-9]*")):  # starting anew would erase its records
        raise ConfigError(f"{run_dir} has no checkpoint left to go on from; start a new run")
    return None
