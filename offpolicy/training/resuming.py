"""Which settings may differ between a stored run and the one that goes on from it."""

from pathlib import Path

from offpolicy.config.loading import load
from offpolicy.config.schema import Config, value_of
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.training.folder import CONFIG, Summary

# They define the task, the networks, or what the stored rows mean.
FIXED = (
    "seed",
    "env.id",
    "env.action_low",
    "env.action_high",
    "env.actor_keys",
    "env.critic_keys",
    "algo.name",
    "algo.hidden",
    "algo.normalize_obs",
)
SHAPING_REWARDS = ("env.kwargs", "env.wrappers")


def stored_config(run_dir: Path) -> Path:
    if not (run_dir / CONFIG).is_file():
        raise ConfigError(f"{run_dir} is no run's folder: it has no {CONFIG}")
    return run_dir / CONFIG


def check_changes(run_dir: Path, config: Config) -> None:
    if not (run_dir / CONFIG).exists():
        return
    before = load([run_dir / CONFIG])
    changes = {
        key: f"{key} was {value_of(before, key)!r} and is now {value_of(config, key)!r}"
        for key in (*FIXED, *SHAPING_REWARDS)
        if value_of(before, key) != value_of(config, key)
    }
    if refused := [changes[key] for key in FIXED if key in changes]:
        remedy = "it cannot change within a run. Restore it, or start a new run"
        raise ConfigError(*(f"{change}; {remedy}" for change in refused))
    for change in changes.values():
        warn(f"{change}, so the stored rewards may be stale")


def already_finished(run_dir: Path, config: Config) -> Summary | None:
    summary = Summary.read(run_dir)
    if summary is None or summary.status != "finished":
        return None
    goal, reached = config.train.stop_return, summary.eval_return
    good_enough = goal is not None and reached is not None and reached >= goal
    return summary if good_enough or summary.env_steps >= config.train.total_steps else None
