"""Turns what was written for a setting into a value of the setting's type."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from learners.settings import has_role
from offpolicy.config.documents import MAX_DEPTH, NULLS, Bare, guess
from offpolicy.config.schema import PATH, SETTINGS, union_members
from offpolicy.config.spelling import did_you_mean

FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True)
FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)
SPELLINGS = {"prioritised": "prioritized", "float32": "fp32", "bfloat16": "bf16"}
MAX_INTEGER = 2**62
NAMES = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


class MismatchError(Exception):
    """The argument, if there is one, says what would fit."""


def convert(key: str, value: Any) -> Any:
    """Raises `ValueError` with a message that names the setting and the remedy."""
    setting = SETTINGS[key]
    if get_origin(setting.type) is list and has_role(setting, PATH) and _names_a_file(value):
        value = [value]  # whatever commas and brackets its name has
    if key == "env.discrete_actions" and isinstance(value, Mapping):
        value = {str(dimension): count for dimension, count in value.items()}
    try:
        converted = _as(setting.type, value)
    except MismatchError as mismatch:
        wanted = mismatch.args[0] if mismatch.args else _describe(setting.type)
        hint = did_you_mean(str(value), _choices(setting.type))
        raise ValueError(f"{key} is {_shown(value)}, but must be {wanted}{hint}") from None
    allowed = setting.metadata["range"]
    for item in converted if isinstance(converted, list) else [converted]:
        if allowed and isinstance(item, int | float) and not allowed.accepts(item):
            raise ValueError(f"{key} is {converted}, but must be {allowed.description}")
    return converted


def takes_text(key: str) -> bool:
    return str in union_members(SETTINGS[key].type)


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Bare) and value.lower() in NULLS)


def free_form(value: Any, depth: int = 0) -> Any:
    """Plain data, as config.yaml can hold it."""
    value = _python_value(value)
    if depth > MAX_DEPTH:
        raise MismatchError(f"nested at most {MAX_DEPTH} levels deep")
    if isinstance(value, Bare):
        return guess(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {str(key): free_form(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [free_form(item, depth + 1) for item in value]
    if type(value) in (NoneType, bool, int, float, str):
        return value
    raise MismatchError("plain data with text keys; pass other objects through make_env=")


def _as(kind: Any, value: Any) -> Any:
    value = _python_value(value)
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return _as_any_of(get_args(kind), value)
    if origin is Literal:
        word = _squeezed(SPELLINGS.get(str(value).lower(), str(value)))
        for choice in get_args(kind):
            if word == _squeezed(choice):
                return choice
    elif origin is list:
        return [_as(get_args(kind)[0], item) for item in _items(value)]
    elif origin is dict:
        if is_null(value) or isinstance(value, Mapping):
            return {} if is_null(value) else free_form(value)
    elif kind is Any:
        return free_form(value)
    elif kind is bool:
        if (flag := FLAGS.get(str(value).strip().lower())) is not None:
            return flag
    elif kind is str:
        if type(value) in (str, Bare, int) and str(value).isprintable() and str(value):
            return str(value)
    elif isinstance(value, int | float | str) and not isinstance(value, bool):
        return _as_number(kind, value)
    raise MismatchError


def _as_any_of(kinds: Sequence[Any], value: Any) -> Any:
    quoted_null = isinstance(value, str) and value.lower() in NULLS and str not in kinds
    if NoneType in kinds and (is_null(value) or value == "" or quoted_null):
        return None
    failure = MismatchError()
    for kind in kinds:
        try:
            if kind is not NoneType:
                return _as(kind, value)
        except MismatchError as mismatch:
            failure = mismatch if mismatch.args else failure
    raise failure


def _as_number(kind: type, value: int | float | str) -> int | float:
    try:
        number = Decimal(value.replace("\u2212", "-") if isinstance(value, str) else value)
    except InvalidOperation:
        if re.fullmatch(r"[-0-9., ']+", str(value)) and re.search("[0-9][, '][0-9]", str(value)):
            raise MismatchError("written like 1_000_000, 1e6 or 0.5, with no comma") from None
        raise MismatchError from None
    if not number.is_finite() or not math.isfinite(float(number)):
        raise MismatchError
    if kind is float:
        return float(number)
    if number.copy_abs() > MAX_INTEGER:
        raise MismatchError("smaller than 2**62")
    if number != number.to_integral_value():
        raise MismatchError
    return int(number)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (
        isinstance(value, str) and os.path.exists(os.path.expanduser(value))
    )


def _items(value: Any) -> list[Any]:
    if is_null(value):
        return []
    if isinstance(value, str):  # 256,256 and (256, 256)
        pieces = value.strip().strip("()[]").split(",")
        return [Bare(piece.strip().strip("'\"")) for piece in pieces if piece.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _python_value(value: Any) -> Any:
    if isinstance(value, os.PathLike) or type(value).__name__ == "device":
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _squeezed(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def _choices(kind: Any) -> list[str]:
    literals = [member for member in union_members(kind) if get_origin(member) is Literal]
    return [choice for literal in literals for choice in get_args(literal)]


def _describe(kind: Any) -> str:
    words = []
    for member in union_members(kind):
        if get_origin(member) is list:
            (item,) = get_args(member)
            words.append(f"a list, each item {'a wrapper' if item is Any else _describe(item)}")
        elif get_origin(member) is dict:
            words.append("a mapping, such as {name: value}")
        else:
            words += _choices(member) or [NAMES.get(member, "null")]
    return " or ".join(words)


def _shown(value: Any) -> str:
    text = repr(value)
    return "empty" if value == "" else text if len(text) < 60 else f"{text[:57]}..."
