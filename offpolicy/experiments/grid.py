"""From sources and `--over` values to the points of a sweep, each with its config and folder."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from offpolicy.config import documents
from offpolicy.config.identity import as_text, learning_settings
from offpolicy.config.loading import load, to_yaml
from offpolicy.config.schema import Config, value_of
from offpolicy.config.sources import Assignment, Sources, is_override, is_preset_axis
from offpolicy.config.values import free_form
from offpolicy.errors import ConfigError
from offpolicy.storage import resume_rules
from offpolicy.storage.kept_presets import kept_presets
from offpolicy.storage.run_folder import CONFIG, is_blank

MAX_POINTS = 10_000
MAX_NAME_LENGTH = 120
MAY_GROW = ("train.total_steps", "train.stop_return")


class Choice(NamedTuple):
    label: str
    source: Any


@dataclass(frozen=True)
class Point:
    name: str
    config: Config

    @property
    def folder(self) -> Path:
        return Path(str(self.config.run_dir))

    def as_source(self) -> Any:
        return documents.parse(to_yaml(self.config), self.name)


def default_folder(sources: Sequence[str]) -> Path:
    """It follows from the sources alone, so that a repeated or widened sweep finds its runs."""
    names = [Path(source).stem for source in sources if not is_override(source)]
    digest = hashlib.sha256(repr(list(sources)).encode()).hexdigest()[:8]
    return Path("runs", "__".join(["sweep", _folder_name("-".join(names) or "env"), digest]))


def points(sources: Sequence[str], overs: Sequence[str], out: Path) -> list[Point]:
    """The last axis changes fastest. Raises with the problems of all points together."""
    axes = _axes(sources, overs)
    if (count := math.prod(map(len, axes))) > MAX_POINTS:
        raise ConfigError(f"the sweep has {count:,} points; split it into at most {MAX_POINTS:,}")
    found: list[Point] = []
    problems: list[str] = []
    for choices in itertools.product(*axes):
        name = _folder_name("__".join(choice.label for choice in choices))
        try:
            found.append(_point([*sources, *(choice.source for choice in choices)], out / name))
        except ConfigError as error:
            problems += error.problems
    if problems := problems or list(_clashes(found)):
        raise ConfigError(*dict.fromkeys(problems))
    return found


def _point(sources: Sequence[Any], folder: Path) -> Point:
    def placed(config: Config) -> Config:
        return replace(config, run_dir=str(folder), resume=True)

    config = load(
        sources, find_env=True, in_sweep=True, kept_presets=lambda one: kept_presets(placed(one))
    )
    return Point(folder.name, placed(config))


def split_values(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _axes(sources: Sequence[str], overs: Sequence[str]) -> list[list[Choice]]:
    read = Sources(sources)
    if read.problems:
        raise ConfigError(*read.problems)
    axes: dict[str, list[Choice]] = {}
    for key, values, origin in read.axes:
        axes[key] = [
            Choice(value.stem, value)
            if is_preset_axis(key)
            else Choice(f"{key}={as_text(free_form(value))}", Assignment(key, value, origin))
            for value in values
        ]
    for word in filter(is_override, sources):  # fixing a key on the command line ends its axis
        axes.pop(word.partition("=")[0].strip(), None)
    given: set[str] = set()
    for over in overs:
        key, _, text = over.partition("=")
        if not key or "" in (values := split_values(text)):
            raise ConfigError(f"--over {over}: write key=a,b,c, or preset=a,b,c for presets")
        if key in given and not is_preset_axis(key):
            raise ConfigError(f"--over names {key} twice; give all its values in one list")
        given.add(key := f"{key}.{len(given)}" if key in given else key)
        axes[key] = [
            Choice(Path(value).stem, Path(value))
            if is_preset_axis(key)
            else Choice(f"{key}={value}", f"{key}={value}")
            for value in values
        ]
    if not axes:
        raise ConfigError("nothing to sweep; add --over seed=1,2,3 or a config's `sweep:` section")
    if "run_dir" in axes or any(word.startswith("run_dir=") for word in sources):
        raise ConfigError("a sweep names its runs' folders itself; use --out in place of run_dir")
    return list(axes.values())


def _folder_name(label: str) -> str:
    """Safe in a shell and on any file system. A digest keeps altered names apart."""
    name = re.sub(r"[^A-Za-z0-9_.=+-]+", "-", label).strip(".-")[:MAX_NAME_LENGTH]
    digest = hashlib.sha256(label.encode(errors="replace")).hexdigest()[:6]
    return name if name == label else f"{name}-{digest}"


def _clashes(found: Sequence[Point]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for point in found:
        text = to_yaml(point.config, leave_out=["run_dir"])
        if text in seen:
            yield f"{seen[text]} and {point.name} have the same settings; leave one out"
        seen[text] = point.name
        if point.config.env.id is None:
            yield "env.id is not set. Name a task preset such as `pendulum`, or type env.id=ID"
        yield from _changes(point)
    for name, count in Counter(point.name for point in found).items():
        if count > len(found) - len(seen) + 1:
            yield f"{count} points would share the folder {name}; give their files different names"
    for path, count in Counter(point.config.replay.path for point in found).items():
        if path and count > 1:
            yield f"{count} points share replay.path {path}; put ${{seed}} or the like into it"


def _changes(point: Point) -> Iterator[str]:
    """A stored run must not pass for the result of other settings."""
    if is_blank(point.folder) or not (point.folder / CONFIG).exists():
        return
    before, now = load([point.folder / CONFIG]), resume_rules.with_absolute_paths(point.config)
    earlier = learning_settings(before) | {"seed": before.seed}
    for key, value in (learning_settings(now) | {"seed": now.seed}).items():
        if key not in MAY_GROW and as_text(value) != as_text(earlier[key]):
            yield (
                f"{point.folder.parent} holds runs with {key}={as_text(value_of(before, key))}, "
                f"and this sweep has {as_text(value_of(now, key))}; choose another --out"
            )
