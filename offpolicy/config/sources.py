"""Reads presets, files, mappings and overrides into one list of assignments, in order."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from offpolicy.config import documents
from offpolicy.config.documents import Bare
from offpolicy.config.hints import unknown_key, zoo_entries
from offpolicy.config.schema import FREE_FORM, SECTIONS, SETTINGS
from offpolicy.config.spelling import did_you_mean
from offpolicy.config.values import is_null, takes_text
from offpolicy.errors import ConfigError

MAX_FILES = 100

_PACKAGE = Path(__file__).parent.parent
# A clone's own presets come first: an editable install holds a copy that goes stale.
_IN_CLONE = (_PACKAGE.parent / "pyproject.toml").exists()
PRESETS = (_PACKAGE.parent if _IN_CLONE else _PACKAGE) / "configs"


class Assignment(NamedTuple):
    key: str
    value: Any
    origin: str  # such as "my.yaml:3: ", to stand before a message


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}


def is_override(source: Any) -> bool:
    if isinstance(source, Assignment):
        return True
    return isinstance(source, str) and "=" in source and not os.path.isfile(source)


def is_preset_axis(key: str) -> bool:
    """`preset`, or `preset.task` and the like where a file needs several."""
    return key.partition(".")[0] == "preset"


class Sources:
    def __init__(self, sources: Sequence[Any], known: Mapping[Path, Any] | None = None) -> None:
        """`known` holds documents that stand in for the files at their paths."""
        self.documents = dict(known or {})
        self.assignments: list[Assignment] = []
        self.axes: list[Assignment] = []  # the entries of `sweep:` sections
        self.problems: list[str] = []
        self._files_read = 0
        for source in sorted(sources, key=is_override):
            self.add(source)

    def add(self, source: Any) -> None:
        try:
            if isinstance(source, Assignment):
                self._add_value(source.key, source.value, "", source.origin)
            elif is_override(source):
                self._add_override(source)
            elif isinstance(source, str | os.PathLike):
                self._add_file(os.fspath(source), Path(), (), "")
            elif type(source).__name__ == "DictConfig":
                from omegaconf import OmegaConf

                self.add(OmegaConf.to_container(source, resolve=True))
            elif isinstance(source, Mapping):
                self._add_document(source, "", Path(), ())
            else:
                raise ConfigError(f"{source!r} is no preset, file, mapping or key=value")
        except ConfigError as error:
            self.problems += error.problems

    def _add_override(self, override: str) -> None:
        key, _, text = (piece.strip() for piece in override.partition("="))
        value: Any = Bare(text)
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            value = text[1:-1]
        elif text.startswith(("[", "{")) and not (key in SETTINGS and takes_text(key)):
            value = documents.parse(text, key)
        self._add_value(key, value, "", "")

    def _add_file(self, name: str, base: Path, chain: tuple[Path, ...], origin: str) -> None:
        path = _find(name, base, origin)
        if path.resolve() in chain:
            cycle = " -> ".join(map(str, (*chain, path.resolve())))
            raise ConfigError(f"{origin}extends forms a cycle ({cycle}); remove one of its links")
        self._files_read += 1
        if self._files_read > MAX_FILES:
            raise ConfigError(f"{origin}a config may be made of at most {MAX_FILES} files")
        if path not in self.documents:
            self.documents[path] = documents.read_file(path)
        document = self.documents[path]
        if isinstance(document, Mapping):
            self._add_document(document, str(path), path.parent, (*chain, path.resolve()))
        elif not is_null(document):
            raise ConfigError(f"{path}:1: a config is a mapping, with lines such as `seed: 1`")

    def _add_document(
        self, document: Mapping[Any, Any], file: str, base: Path, chain: tuple[Path, ...]
    ) -> None:
        if entries := zoo_entries(document):
            self.problems.append(
                f"{_origin(document, entries[0], file)}this is a file of RL Zoo, with an entry for "
                "each env. Set env.id, and give that env's settings as ours. Those of "
                f"{entries[0]} follow"
            )
            document = document[entries[0]]
        extends = document.get("extends")
        if not is_null(extends):
            origin = _origin(document, "extends", file)
            for name in extends if isinstance(extends, list | tuple) else [extends]:
                try:
                    self._add_file(str(name), base, chain, origin)
                except ConfigError as error:
                    if self._files_read > MAX_FILES:
                        raise
                    self.problems += error.problems
        for key, value in document.items():
            if key == "sweep":
                self._add_axes(value, "", file, _origin(document, key, file), base)
            elif key != "extends":
                self._add_value(str(key), value, file, _origin(document, key, file))

    def _add_axes(self, axes: Any, prefix: str, file: str, origin: str, base: Path) -> None:
        if isinstance(axes, Mapping):
            for name, values in axes.items():
                self._add_axes(values, f"{prefix}{name}.", file, _origin(axes, name, file), base)
        elif prefix and isinstance(axes, list) and axes:
            if is_preset_axis(prefix):
                axes = [_find(str(name), base, origin) for name in axes]
            self.axes.append(Assignment(prefix[:-1], axes, origin))
        else:
            self.problems.append(f"{origin}a sweep gives each key a list, such as `seed: [1, 2]`")

    def _add_value(self, key: str, value: Any, file: str, origin: str) -> None:
        if key in SETTINGS or key.startswith(tuple(f"{name}." for name in FREE_FORM)):
            self.assignments.append(Assignment(key, value, origin))
        elif key in SECTIONS and isinstance(value, Mapping):
            for name, item in value.items():
                self._add_value(f"{key}.{name}", item, file, _origin(value, name, file))
        elif key in SECTIONS and key not in ("env", "algo") and not is_null(value):
            example = next(known for known in SETTINGS if known.startswith(f"{key}."))
            self.problems.append(f"{origin}{key} is a section; set a key in it, such as {example}")
        elif not (key in SECTIONS and is_null(value)):
            self.problems.append(origin + unknown_key(key, value))


def _origin(mapping: Mapping[Any, Any], key: Any, file: str) -> str:
    return (
        f"{file}:{mapping.lines[key]}: " if isinstance(mapping, documents.Section) and file else ""
    )


def _find(name: str, base: Path, origin: str) -> Path:
    if preset := presets().get(name.lower()):
        return preset
    path = base / os.path.expanduser(name.replace("\0", "?"))
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    if os.path.isfile(path / "config.yaml"):
        raise ConfigError(f"{origin}{name} is a folder; for its settings, name {path}/config.yaml")
    if path.suffix.lower() in (".yaml", ".yml") or os.sep in name:
        neighbours = os.listdir(path.parent) if os.access(f"{path.parent}/", os.R_OK) else []
        raise ConfigError(f"{origin}there is no file {path}{did_you_mean(path.name, neighbours)}")
    hint = did_you_mean(name, presets()) or f"; the presets are {', '.join(presets())}"
    if name[-2:-1] == "v" and name[-1].isdigit():
        hint = f"; for an env, type env.id={name}"
    raise ConfigError(f"{origin}{name!r} is neither a preset nor a file{hint}")
