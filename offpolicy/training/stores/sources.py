"""Reads the recorded steps that a config names, and notices later that they have changed."""

from collectors.support.tree import PLAIN_PART
from offpolicy.collection.interface import EnvInfo
from offpolicy.config.demos import recorded_names
from offpolicy.config.schema import Config
from offpolicy.config.stages import stages_of
from offpolicy.datasets.dataset import Dataset, tell_of
from offpolicy.datasets.formats import files_of
from offpolicy.datasets.interface import Needs, Reading
from offpolicy.errors import ConfigError
from offpolicy.policies.bases import load_base


def needs_of(config: Config, info: EnvInfo) -> Needs:
    env = config.env
    return Needs(
        info.spaces,
        info.sample,
        env.id,
        info.time_limit,
        env.action_repeat,
        narrowed_actions=env.action_low is not None or env.action_high is not None,
        goes_on_after_success=env.library == "maniskill",
        n_step=config.algo.n_step,
        hindsight=config.replay.hindsight > 0,
        control_hz=env.control_hz,
        stages=[stage for stage in stages_of(config, load_base) if stage.key in info.marks],
        marks=info.marks,
        own_spaces=info.own_spaces,
    )


def read_demos(config: Config, needs: Needs) -> list[Dataset]:
    reading = _reading(config, needs)
    tell_of(datasets := [Dataset(name, "demos.path", needs, reading) for name in config.demos.path])
    return datasets


def read_prefill(name: str, config: Config, needs: Needs) -> Dataset:
    """The `demos` keys describe it only if they have nothing else to describe."""
    reading = Reading() if config.demos.path else _reading(config, needs)
    try:
        tell_of([dataset := Dataset(name, "replay.prefill", needs, reading)])
    except ConfigError as error:
        if config.demos.path:
            advice = "the demos keys describe demos.path, and not replay.prefill; list it there"
            raise ConfigError(*error.args, advice) from error
        raise
    return dataset


def stamps(names: list[str]) -> list[list[int]]:
    """For each source: its files' count, bytes and latest change. Empty for one that has gone."""
    found = []
    for name in names:
        stats = [path.stat() for path in files_of(name)]
        sizes, times = [one.st_size for one in stats], [one.st_mtime_ns for one in stats]
        found.append([len(stats), sum(sizes), max(times)] if stats else [])
    return found


def _reading(config: Config, needs: Needs) -> Reading:
    demos, keys = config.demos, recorded_names(config)
    parts = sorted({part.name or PLAIN_PART for part in needs.before_stages.parts.values()})
    for key in sorted(keys.keys() - parts):
        raise ConfigError(
            f"demos.keys names {key!r}, but the parts that the networks see are {parts}"
        )
    return Reading(
        keys,
        None if demos.action_units == "auto" else demos.action_units,
        None if demos.action_repeat == "auto" else demos.action_repeat,
        None if demos.endings == "auto" else demos.endings,
        demos.reward == "last_step",
    )
