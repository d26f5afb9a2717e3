"""Nested dicts and tuples of arrays: how they are declared, walked and rebuilt."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[str | int, ...]
# The parts of a policy's input with env.history_actions, if the observation has no names itself.
PLAIN_PART, ACTIONS_PART = "obs", "history_actions"


@dataclass(frozen=True)
class ArraySpec:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


Structure: TypeAlias = "ArraySpec | dict[str, Structure] | tuple[Structure, ...]"


def spec(shape: Any, dtype: Any = np.float32) -> ArraySpec:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return ArraySpec(tuple(operator.index(size) for size in sizes), np.dtype(dtype))


def structure_of(declared: Any, name: str) -> Structure:
    """Read a length, a shape, a `(shape, dtype)` pair, a Gymnasium space, or a dict of those."""
    parts = getattr(declared, "spaces", declared)
    if type(declared).__name__ == "OneOf":
        parts = declared  # it has `spaces` too, but its samples vary in shape
    if isinstance(parts, Mapping):
        if not parts or not all(isinstance(key, str) and key for key in parts):
            raise ValueError(f"{name} needs at least one key, and every key must be text")
        # Sorted, because Dict spaces that differ only in their order are equal.
        return {key: structure_of(parts[key], f"{name}.{key}") for key in sorted(parts)}
    if isinstance(parts, tuple) and parts and all(map(_is_nested, parts)):
        return tuple(structure_of(part, f"{name}.{index}") for index, part in enumerate(parts))
    try:
        if hasattr(declared, "contains") or isinstance(declared, ArraySpec):
            array = spec(declared.shape, declared.dtype)
        elif _is_pair(declared):
            array = spec(*declared)
        else:
            array = spec(declared)
    except TypeError:
        raise ValueError(
            f"{name} is {declared!r}, which has no fixed shape and dtype. Use a length, a "
            "(shape, dtype) pair, a Box, Discrete, MultiDiscrete or MultiBinary space, or a Dict "
            "or Tuple of those"
        ) from None
    if min(array.shape, default=1) < 1:
        raise ValueError(f"{name} has the shape {array.shape}; every size must be at least 1")
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8 or not array.dtype.isnative:
        raise ValueError(f"{name} has the dtype {array.dtype}; use a bool, integer or float dtype")
    return array


def _is_nested(part: Any) -> bool:
    return hasattr(part, "contains") or isinstance(part, Mapping | ArraySpec | tuple)


def _is_pair(declared: Any) -> bool:
    if not isinstance(declared, tuple | list) or len(declared) != 2:
        return False
    return not isinstance(declared[1], int | np.integer)


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, Mapping):
        for key, part in tree.items():
            yield from leaves(part, (*path, key))
    elif isinstance(tree, tuple):
        for index, part in enumerate(tree):
            yield from leaves(part, (*path, index))
    else:
        yield path, tree


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Call `function` on each leaf of `tree` and on what the other trees have in its place."""
    if isinstance(tree, dict):
        return {
            key: map_leaves(function, part, *(other[key] for other in others))
            for key, part in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaf_at(tree: Any, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def dotted(*path: str | int) -> str:
    return ".".join(str(key) for key in path if key != "")


def with_actions(obs: Any, actions: Any) -> dict[str, Any]:
    """An observation, plain or as a flat dict, with the actions that led to it as a part."""
    return (obs if isinstance(obs, dict) else {PLAIN_PART: obs}) | {ACTIONS_PART: actions}


def to_numpy(values: Any) -> np.ndarray:
    """An array from an array, a list or a tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if "bfloat" in str(values.dtype) else values).numpy()
    return np.asarray(values)


def to_plain(structure: Structure) -> Any:
    """A form that JSON can hold."""
    if isinstance(structure, dict):
        return {"dict": {key: to_plain(part) for key, part in structure.items()}}
    if isinstance(structure, tuple):
        return {"tuple": [to_plain(part) for part in structure]}
    return {"shape": list(structure.shape), "dtype": structure.dtype.name}


def from_plain(plain: Any) -> Structure:
    if "dict" in plain:
        return {key: from_plain(part) for key, part in plain["dict"].items()}
    if "tuple" in plain:
        return tuple(from_plain(part) for part in plain["tuple"])
    return structure_of((plain["shape"], plain["dtype"]), "a stored field")


def undotted(arrays: Mapping[str, Any]) -> Any:
    """The nested form of leaves that are given by dotted paths. Numbered parts become a tuple."""
    if "" in arrays:
        return arrays[""]
    groups: dict[str, dict[str, Any]] = {}
    for path, array in arrays.items():
        head, _, rest = path.partition(".")
        groups.setdefault(head, {})[rest] = array
    if groups.keys() == set(map(str, range(len(groups)))):
        return tuple(undotted(groups[str(index)]) for index in range(len(groups)))
    return {key: undotted(group) for key, group in groups.items()}
