"""From sources to a checked `Config`, with all problems reported together."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from learners.settings import OUR_MODULES
from offpolicy.config import checks, documents
from offpolicy.config.algorithms import (
    BUILT_IN,
    PAPER_POLICY_DELAY,
    TD3_DEFAULTS,
    algorithm_of,
    users_class,
)
from offpolicy.config.documents import MAX_DEPTH
from offpolicy.config.interpolation import resolved
from offpolicy.config.modes import settle_mode
from offpolicy.config.schema import FREE_FORM, SETTINGS, Config, assign, map_paths, value_of
from offpolicy.config.sources import Assignment, Sources, presets
from offpolicy.config.stages import settle_stages
from offpolicy.config.values import convert
from offpolicy.console import say
from offpolicy.errors import ConfigError

KeptPresets = Callable[[Config], Mapping[str, str]]


def load(
    sources: Sequence[Any],
    *,
    find_env: bool = False,
    find_learner: bool = False,
    in_sweep: bool = False,
    kept_presets: KeptPresets | None = None,
) -> Config:
    """Later sources win, and overrides win over all others.

    `kept_presets` is shown the config, and gives the text of presets to read in place of ours.
    """
    read, may_import = Sources(sources), find_env or find_learner
    config, origins, failed = _merge(read, may_import)
    if kept_presets and (earlier := _earlier_presets(read, kept_presets(config))):
        read, current = Sources(sources, read.documents | earlier), config
        config, origins, failed = _merge(read, may_import)
        if kept := [key for key in SETTINGS if value_of(config, key) != value_of(current, key)]:
            say(f"the presets have changed since the stored run, which keeps its {', '.join(kept)}")
    problems = read.problems
    if read.axes and not in_sweep:
        problems.append(f"{read.axes[0].origin}this config has a sweep; run `offpolicy sweep`")
    found = list(checks.problems(config))
    if find_env and not any(key == "env.wrappers" for key, _ in found):
        found += checks.env_problems(config)
    if may_import:
        found += checks.learner_problems(config)
    problems += [origins.get(key, "") + text for key, text in found if key not in failed]
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    return config


def _earlier_presets(read: Sources, texts: Mapping[str, str]) -> dict[Path, Any]:
    """Nothing, if the presets that were read have not changed."""
    paths = {path: name for name, path in presets().items() if name in texts}
    earlier = {
        path: documents.parse(texts[paths[path]], str(path))
        for path in paths.keys() & read.documents.keys()
    }
    return earlier if any(read.documents[path] != one for path, one in earlier.items()) else {}


def _merge(read: Sources, may_import: bool) -> tuple[Config, dict[str, str], set[str]]:
    """The unchecked config, where each key was set, and the keys whose values were refused."""
    config, problems = Config(), read.problems
    origins = {assignment.key: assignment.origin for assignment in read.assignments}
    failed: set[str] = set()
    interpolated: dict[str, str] = {}

    def apply(assignment: Assignment) -> None:
        try:
            _apply(config, assignment)
        except ValueError as error:
            failed.add(assignment.key)
            problems.append(f"{assignment.origin}{error}")

    def take_defaults() -> None:
        if _paper_of(config.algo.name, may_import) == "td3":
            for key in TD3_DEFAULTS.keys() - origins.keys():
                apply(Assignment(key, TD3_DEFAULTS[key], ""))

    for assignment in read.assignments:
        key = _setting_of(assignment.key)
        if isinstance(assignment.value, str) and "${" in assignment.value and key not in FREE_FORM:
            interpolated[key] = assignment.value
        else:
            interpolated.pop(key, None)
            apply(assignment)
    take_defaults()
    for key, value in _resolve(config, interpolated, origins, problems).items():
        apply(Assignment(key, value, origins.get(key, "")))
    take_defaults()  # the name itself may have been interpolated

    config.device, config.collectors.device = (
        config.device.lower(),
        config.collectors.device.lower(),
    )
    settle_mode(config)
    settle_stages(config)
    if config.env.pixels and config.env.critic_keys and "env.actor_keys" not in origins:
        config.env.actor_keys = ["pixels"]
    for key, ours in {"name": BUILT_IN, **OUR_MODULES}.items():
        if (name := getattr(config.algo, key).lower()) in ours:
            setattr(config.algo, key, name)
    if config.algo.policy_delay == "auto":
        config.algo.policy_delay = PAPER_POLICY_DELAY.get(
            _paper_of(config.algo.name, may_import), 1
        )
    map_paths(config, os.path.expanduser)
    return config, origins, failed


def _paper_of(name: str, may_import: bool) -> str:
    """The algorithm whose defaults apply. A stored config has them all, and needs no import."""
    if may_import and checks.CLASS_NAME.fullmatch(name):
        with contextlib.suppress(ConfigError):  # the checks will say why
            return algorithm_of(users_class("algo.name", name)) or name
    return name.lower()


def to_yaml(config: Config, leave_out: Sequence[str] = ()) -> str:
    tree = {key: value for key, value in asdict(config).items() if key not in leave_out}
    return documents.dump(tree)


def _setting_of(key: str) -> str:
    return next((name for name in FREE_FORM if key.startswith(f"{name}.")), key)


def _apply(config: Config, assignment: Assignment) -> None:
    key, value = _setting_of(assignment.key), assignment.value
    inner = assignment.key.split(".")[2:]
    if len(inner) > MAX_DEPTH:
        raise ValueError(f"{key} is nested more than {MAX_DEPTH} levels deep")
    for name in reversed(inner):
        value = {name: value}
    value = convert(key, value)
    assign(
        config, key, _merged(value_of(config, key), value) if key in FREE_FORM and value else value
    )


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {name: _merged(earlier.get(name), value) for name, value in later.items()}


def _resolve(
    config: Config, interpolated: dict[str, str], origins: dict[str, str], problems: list[str]
) -> dict[str, Any]:
    """The values of settings that use OmegaConf's `${key}` or `${oc.env:NAME}`."""
    tree = asdict(config)
    nested = [key for key in origins if "${" in repr(value_of(config, _setting_of(key)))]
    keys = dict.fromkeys([*interpolated, *map(_setting_of, nested)])
    for key, text in interpolated.items():
        section, _, name = key.rpartition(".")
        (tree[section] if section else tree)[name] = str(text)
    values = {}
    for key in keys:
        try:
            values[key] = resolved(tree, key)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            problems.append(f"{origins.get(key, '')}{key} cannot be resolved: {reason}")
    return values
