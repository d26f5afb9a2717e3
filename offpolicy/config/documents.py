"""Reads and writes YAML without guessing types.

YAML's own rules turn `007` into 7, `no` into false and `1:30` into 90. Here an unquoted scalar
stays text, marked `Bare`, until the schema says what it should be.
"""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from offpolicy.errors import ConfigError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_NODES = 10_000

NULLS = ("", "~", "null", "none")
INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9])*)")
DECIMAL = re.compile(r"[-+]?([0-9](_?[0-9])*\.[0-9_]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
SPECIAL = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}


class Bare(str):
    """Text that was not quoted."""


class Section(dict[str, Any]):
    """A mapping that knows on which line each key stands."""

    lines: dict[str, int]


def guess(text: str) -> Any:
    """The value of bare text where no schema applies, as in `env.kwargs`."""
    word = text.lower()
    if word in NULLS and text != "none":  # "none" is a common name of an option
        return None
    if word in ("true", "false"):
        return word == "true"
    try:
        if INTEGER.fullmatch(text):
            return int(text)
        if DECIMAL.fullmatch(text) or word in SPECIAL:
            return float(SPECIAL.get(word, text))
    except ValueError:  # such as an integer of thousands of digits
        pass
    return str(text)


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than a config may be ({MAX_BYTES:,} bytes)")
    try:
        return parse(data.decode(json.detect_encoding(data)), str(path))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}:{line}: this is not {error.encoding} text; save it as UTF-8"
        ) from None


def parse(text: str, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{origin} is larger than a config may be ({MAX_BYTES:,} bytes)")
    if odd := re.search(r"(^ *-?|:)\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, odd.end()) + 1
        raise ConfigError(f"{origin}:{line}: this has a no-break space; use plain ones")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):  # no recursion, unlike composing
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ConfigError(f"{origin} is nested more than {MAX_DEPTH} levels deep")
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = "check the indentation, brackets and quotes"
        if "'\\t'" in problem:
            problem, hint = "YAML allows no tab here", "use spaces"
        raise ConfigError(f"{origin}:{mark.line + 1 if mark else 1}: {problem}; {hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{origin} is not YAML text: {str(error).splitlines()[0]}") from None
    reader = _Reader(origin)
    document = None if root is None else reader.value(root, 0)
    if reader.problems:
        raise ConfigError(*reader.problems)
    return document


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._nodes = 0
        self.problems: list[str] = []

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._nodes += 1
        if self._nodes > MAX_NODES or depth > MAX_DEPTH:
            raise ConfigError(
                f"{self._origin} has, with its aliases, more than {MAX_NODES:,} values or "
                f"{MAX_DEPTH} levels"
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            self._complain(node, f"the tag {node.tag} is not supported; write plain values")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        section, inherited = Section(), Section()
        section.lines, inherited.lines = {}, {}
        for key, item in node.value:
            value = self.value(item, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                self._complain(key, "a key must be a plain name")
            elif key.value == "<<":
                for base in reversed(value if isinstance(value, list) else [value]):
                    if isinstance(base, Section):
                        inherited.update(base)
                        inherited.lines |= base.lines
                    else:
                        self._complain(key, "<< needs a mapping to merge")
            elif key.value in section:
                first = section.lines[key.value]
                self._complain(key, f"duplicate key {key.value!r} (also on line {first}); keep one")
            else:
                section[key.value], section.lines[key.value] = value, key.start_mark.line + 1
        inherited.update(section)
        inherited.lines |= section.lines
        return inherited

    def _complain(self, node: yaml.Node, problem: str) -> None:
        self.problems.append(f"{self._origin}:{node.start_mark.line + 1}: {problem}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # Neither an interpolation nor a number when it is read again.
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        plain = guess(text) == text and text.lower() not in NULLS
        style = None if plain and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", escaped, style)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def dump(tree: dict[str, Any]) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
