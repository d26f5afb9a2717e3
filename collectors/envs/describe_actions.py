"""Reads a Gymnasium action space, with the settings that narrow it or mark choices in it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from collectors.envs.actions import Leaf
from collectors.errors import UnusableEnvError
from collectors.support.tree import Path, dotted

UNBOUNDED = 1e30  # some envs write the largest float32 for "no bound"
MAX_OPTIONS = 1000  # of a choice among several


def space_leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, gym_spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from space_leaves(space[key], (*path, key))
    elif isinstance(space, gym_spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from space_leaves(part, (*path, index))
    else:
        yield path, space


def describe_actions(space: Any, low: Any, high: Any, marked: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an `ActionSpace`. The settings count the dimensions of its Boxes alone."""
    found = list(space_leaves(space))
    dimensions = np.concatenate([np.zeros((3, 0)), *(_dimensions(*leaf) for leaf in found)], axis=1)
    if not dimensions.size:
        raise UnusableEnvError("the action space is empty; a policy needs at least one output")
    _require_text_keys(space)
    if (in_box := dimensions[2] == 0).any():
        boxes = [box for _, box in found if isinstance(box, gym_spaces.Box)]
        dimensions[:2, in_box] = _bounds(boxes, dimensions[:2, in_box], low, high)
        dimensions[2, in_box] = _marked_counts(marked, int(in_box.sum()))
    elif low is not None or high is not None or marked:
        raise UnusableEnvError(
            "env.action_low, env.action_high and env.discrete_actions need a Box; remove them"
        )
    lows, highs, counts = dimensions.tolist()
    leaves = tuple(Leaf(path, tuple(map(int, one.shape)), one.dtype.name) for path, one in found)
    is_index, has_parts = isinstance(space, gym_spaces.Discrete), bool(leaves[0].path)
    if max(counts) > MAX_OPTIONS and not is_index:
        raise UnusableEnvError(
            f"a dimension of the actions has {max(counts):,.0f} values, and the limit is "
            f"{MAX_OPTIONS:,}. Make it a Box with env.wrappers"
        )
    return {
        "discrete": is_index,
        "action_shape": (len(lows),) if has_parts else leaves[0].shape,
        "action_dtype": "float64" if has_parts else leaves[0].dtype,
        "low": tuple(lows),
        "high": tuple(highs),
        "choices": tuple(map(int, counts)) if any(counts) and not is_index else (),
        "action_leaves": leaves if has_parts else (),
    }


def _dimensions(path: Path, space: Any) -> np.ndarray:
    """For each: its lowest and highest value, and how many it has, or 0 for any."""
    if isinstance(space, gym_spaces.Box):
        return np.array([space.low.ravel(), space.high.ravel(), np.zeros(space.low.size)], float)
    if isinstance(space, gym_spaces.MultiBinary):
        first, counts = np.zeros(space.shape), np.full(space.shape, 2)
    elif isinstance(space, gym_spaces.Discrete):
        first, counts = np.array(space.start), np.array(space.n)
    elif isinstance(space, gym_spaces.MultiDiscrete):
        first, counts = space.start, space.nvec
    else:
        raise UnusableEnvError(
            f"the {dotted('action', *path)} space is a {type(space).__name__}. Actions can be "
            "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, in Dicts and Tuples; convert "
            "it with env.wrappers"
        )
    first, counts = first.ravel().astype(float), counts.ravel().astype(float)
    return np.array([first, first + counts - 1, counts])


def _require_text_keys(space: Any) -> None:
    parts = getattr(space, "spaces", ())
    if isinstance(parts, Mapping) and not all(isinstance(key, str) for key in parts):
        raise UnusableEnvError(f"the action space has the keys {list(parts)}; each must be text")
    for part in parts.values() if isinstance(parts, Mapping) else parts:
        _require_text_keys(part)


def _marked_counts(marked: Mapping[str, Any], dimensions: int) -> np.ndarray:
    counts = np.zeros(dimensions)
    for key, count in marked.items():
        if key not in map(str, range(-dimensions, dimensions)):
            raise UnusableEnvError(
                f"env.discrete_actions names the dimension {key}, but the actions have 0 to "
                f"{dimensions - 1}"
            )
        if type(count) is not int or count < 2:
            raise UnusableEnvError(
                f"env.discrete_actions.{key} is {count!r}, but must be how many values that "
                "dimension has: 2 or more"
            )
        counts[int(key)] = count
    return counts


def _bounds(
    boxes: list[Any], own: np.ndarray, given_low: Any, given_high: Any
) -> tuple[np.ndarray, np.ndarray]:
    own_low, own_high = own
    low = _override(boxes, own_low, given_low, "env.action_low")
    high = _override(boxes, own_high, given_high, "env.action_high")
    for index in np.flatnonzero((abs(low) > UNBOUNDED) | (abs(high) > UNBOUNDED)):
        raise UnusableEnvError(
            f"action dimension {index} is unbounded ({low[index]:g} to {high[index]:g}), so "
            "actions cannot be scaled to it. Set env.action_low and env.action_high. For a "
            "robot's scaled joint targets, try env.action_low=-1 env.action_high=1, and then -3 "
            "and 3 if its actions sit at those bounds"
        )
    for index in np.flatnonzero((low < own_low) | (high > own_high) | (low > high)):
        raise UnusableEnvError(
            f"env.action_low and env.action_high give action dimension {index} the range "
            f"{low[index]:g} to {high[index]:g}; it must rise, within the env's "
            f"{own_low[index]:g} to {own_high[index]:g}"
        )
    return low, high


def _override(boxes: list[Any], own: np.ndarray, given: Any, setting: str) -> np.ndarray:
    if given is None:
        return own
    if np.size(given) not in (1, len(own)):
        raise UnusableEnvError(f"{setting} has {np.size(given)} numbers; give 1 or {len(own)}")
    # Rounded as the env's own bounds were, so that repeating one of those is allowed.
    dtypes = (box.dtype for box in boxes for _ in range(box.low.size))
    pairs = zip(np.broadcast_to(given, own.shape), dtypes, strict=True)
    return np.array([value.astype(dtype) for value, dtype in pairs], float)
