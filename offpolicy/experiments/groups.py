"""Sorts runs into groups that repeat one experiment, and names each by what sets it apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.config.hints import unknown_key
from offpolicy.config.identity import as_text, learning_settings
from offpolicy.config.schema import FREE_FORM, SETTINGS, value_of
from offpolicy.errors import ConfigError
from offpolicy.experiments.records import RunRecord
from offpolicy.experiments.statistics import Curve, Estimate, aggregate, estimate

AXES = ("steps", "seconds")
UNSET = "unset"


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    settings: dict[str, str]  # those in which the env's groups differ
    runs: list[RunRecord]

    @property
    def unfinished(self) -> int:
        return sum(not run.finished for run in self.runs)

    @cached_property
    def recorded(self) -> list[RunRecord]:
        return [run for run in self.runs if len(run.values)]

    @cached_property
    def scored(self) -> list[RunRecord]:
        """Unfinished runs count for the final value only where no run has finished."""
        return [run for run in self.recorded if run.finished] or self.recorded

    @cached_property
    def final(self) -> Estimate | None:
        return estimate(np.array([run.values[-1] for run in self.scored])) if self.scored else None

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return {
            axis: aggregate([(getattr(run, axis), run.values) for run in self.recorded])
            for axis in (AXES if self.recorded else ())
        }


def check_keys(keys: Sequence[str]) -> None:
    inner = tuple(f"{name}." for name in FREE_FORM)
    if unknown := [key for key in keys if key not in SETTINGS and not key.startswith(inner)]:
        raise ConfigError(*(f"--group-by: {unknown_key(key, '')}" for key in unknown))


def groups_of(runs: Sequence[RunRecord], group_by: Sequence[str]) -> list[Group]:
    panels: dict[str, dict[tuple[Any, ...], list[RunRecord]]] = defaultdict(dict)
    for run in runs:
        identity = tuple(_settings(run, group_by).items())
        panels[run.config.env.id or "custom env"].setdefault(identity, []).append(run)
    keys = list(group_by) or ["algo.name"]
    for panel in panels.values():
        keys = _telling_keys([dict(identity) for identity in panel], keys)
    groups = []
    for env, panel in sorted(panels.items()):
        described = [dict(identity) for identity in panel]
        differing = [key for key in _all_keys(described) if _kinds(described, [key]) > 1]
        for settings, members in zip(described, panel.values(), strict=True):
            pairs = (f"{key}={settings.get(key, UNSET)}" for key in keys)
            label = " ".join(pair.removeprefix("algo.name=") for pair in pairs)
            shown = {key: settings.get(key, UNSET) for key in differing}
            groups.append(Group(env, label, shown, members))
    return groups


def _settings(run: RunRecord, group_by: Sequence[str]) -> dict[str, str]:
    if not group_by:
        return _flat(learning_settings(run.config))
    whole = {key: value_of(run.config, key) for key in SETTINGS}
    known = _flat(whole) | {key: as_text(value) for key, value in whole.items()}
    return {key: known.get(key, UNSET) for key in group_by}


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items() if not prefix else sorted(settings.items()):
        name = prefix + key
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: as_text(value)}
    return flat


def _telling_keys(described: list[dict[str, str]], keys: list[str]) -> list[str]:
    """Add few keys that tell all groups apart: a recipe that sets ten is named by one."""
    while _kinds(described, keys) < len(described):
        keys = [*keys, max(_all_keys(described), key=lambda key: _kinds(described, [*keys, key]))]
    return keys


def _all_keys(described: list[dict[str, str]]) -> list[str]:
    return list(dict.fromkeys(key for settings in described for key in settings))


def _kinds(described: list[dict[str, str]], keys: list[str]) -> int:
    return len({tuple(settings.get(key) for key in keys) for settings in described})
