"""Any action space as a row of dimensions, each continuous or a choice.

An action is *stored* with each dimension in [-1, 1], or as an index if the space is one Discrete.
In the env's *units* it is still one array. In the env's *form* it is any Dict or Tuple again.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from collectors.support.tree import ArraySpec, Path, dotted, leaf_at, spec, to_numpy


class Leaf(NamedTuple):
    """One array of a Dict or Tuple of actions."""

    path: Path
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, kw_only=True)
class ActionSpace:
    discrete: bool  # one choice, stored as its index
    action_shape: tuple[int, ...]
    action_dtype: str
    low: tuple[float, ...]  # of a choice, its first and its last value
    high: tuple[float, ...]
    choices: tuple[int, ...] = ()  # how many values each dimension has, or 0 for any
    action_leaves: tuple[Leaf, ...] = ()

    @property
    def action_dim(self) -> int:
        return int(self.high[0] - self.low[0]) + 1 if self.discrete else len(self.low)

    @property
    def choice_count(self) -> int:
        return 1 if self.discrete else int(np.count_nonzero(self.choices))

    @property
    def stored_action(self) -> ArraySpec:
        return spec((), np.int64) if self.discrete else spec(self.action_dim)

    @property
    def stored_bounds(self) -> np.ndarray:
        if self.discrete:
            return np.array([[0], [self.action_dim - 1]])
        return np.outer([-1, 1], np.ones(self.action_dim))

    @cached_property
    def action_bounds(self) -> tuple[np.ndarray, ...]:
        """The lowest and the highest, their middle, and half their distance."""
        low, high = np.array(self.low), np.array(self.high)
        return low, high, (high + low) / 2, (high - low) / 2

    @cached_property
    def is_choice(self) -> np.ndarray:
        return np.array(self.choices or [self.discrete] * len(self.low)) > 0

    @cached_property
    def is_whole(self) -> np.ndarray:
        """The dimensions in which the env takes only whole numbers."""
        kinds = [np.dtype(leaf.dtype).kind != "f" for leaf in self.leaves]
        return np.repeat(kinds, [prod(leaf.shape) for leaf in self.leaves])

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.action_leaves or (Leaf((), self.action_shape, self.action_dtype),)

    @property
    def action_summary(self) -> str:
        if self.discrete:
            return f"one of {self.action_dim}"
        dimensions = zip(self.low, self.high, self.choices or [0] * len(self.low), strict=True)
        texts = [f"{n} values from " * bool(n) + f"{a:g} to {b:g}" for a, b, n in dimensions]
        return ", ".join(
            f"{dotted(*leaf.path)} [{', '.join(texts[span])}]".strip()
            for leaf, span in self._spans()
        )

    def draw_noise(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """A policy's: standard normal, or for an index Gumbel."""
        if self.discrete:
            return generator.gumbel(size=(count, self.action_dim)).astype(np.float32)
        return generator.standard_normal((count, self.action_dim), np.float32)

    def draw_uniformly(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Stored actions."""
        if self.discrete:
            return generator.integers(self.action_dim, size=count)
        shares = generator.random((count, self.action_dim), np.float32)
        if self.choices:
            indices = np.floor(shares * self.choices)
            shares = np.where(self.is_choice, indices / self._gaps, shares).astype(np.float32)
        return shares * 2 - 1

    def to_env_units(self, actions: np.ndarray) -> np.ndarray:
        """A batch of stored actions, and never one outside the env's space."""
        low, high, middle, reach = self.action_bounds
        if self.discrete:
            return (actions + int(low[0])).astype(self.action_dtype)
        actions = self.nearest(actions) if self.choices else actions
        if self._is_unscaled:
            scaled = np.minimum(np.maximum(actions, -1), 1)
        else:
            scaled = np.minimum(np.maximum(middle + reach * actions, low), high)
        if self._rounds:
            scaled = np.where(self.is_whole, scaled.round(), scaled)
        return scaled.astype(self.action_dtype).reshape(len(actions), *self.action_shape)

    def from_env_units(self, actions: np.ndarray) -> np.ndarray:
        low, _, middle, reach = self.action_bounds
        if self.discrete:
            return actions.reshape(len(actions)).astype(np.int64) - int(low[0])
        offsets = actions.reshape(len(actions), -1) - middle
        return self.nearest(offsets / np.where(reach > 0, reach, 1.0))

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """The stored actions that are nearest to these [batch, dimensions]."""
        if self.discrete:
            return actions.reshape(len(actions)).astype(np.int64)
        actions = actions.clip(-1.0, 1.0)
        if not self.choices:
            return actions
        indices = ((actions + 1) / 2 * np.subtract(self.choices, 1)).round()
        return np.where(self.is_choice, 2 * indices / self._gaps - 1, actions)

    def is_no_option(self, actions: np.ndarray) -> np.ndarray:
        """Where actions [batch, dimensions], in the env's units, have no value of a choice."""
        low, high, *_ = self.action_bounds
        unknown = (actions < low) | (actions > high) | (actions != actions.round())
        return unknown & self.is_choice & self.is_whole

    def in_env_form(self, actions: Any, cast: Callable[[Any, str], Any] = np.array) -> Any:
        """From the env's units, of one action or a batch."""
        if not self.action_leaves:
            return actions
        batch, arrays = actions.shape[:-1], {}
        for leaf, span in self._spans():
            values = cast(actions[..., span].reshape((*batch, *leaf.shape)), leaf.dtype)
            arrays[leaf.path] = (
                values if "float" in leaf.dtype else values[()]
            )  # as Discrete samples
        return nested(arrays)

    def from_env_form(self, actions: Any, batch: tuple[int, ...] = ()) -> Any:
        """Anything but a Dict or Tuple of ours passes as it is."""
        if not (self.action_leaves and isinstance(actions, Mapping | tuple)):
            return actions
        columns = []
        for leaf in self.action_leaves:
            values = to_numpy(leaf_at(actions, leaf.path))
            columns.append(values.astype(float).reshape(*batch, prod(leaf.shape)))
        return np.concatenate(columns, axis=-1)

    def _spans(self) -> Iterator[tuple[Leaf, slice]]:
        end = 0
        for leaf in self.leaves:
            yield leaf, slice(end, end := end + prod(leaf.shape))

    @cached_property
    def _gaps(self) -> np.ndarray:
        return np.maximum(np.subtract(self.choices, 1), 1)

    @cached_property
    def _is_unscaled(self) -> bool:
        return set(self.low) == {-1} and set(self.high) == {1}

    @cached_property
    def _rounds(self) -> bool:
        return bool(self.is_whole.any())


def nested(arrays: dict[Path, Any]) -> Any:
    if () in arrays:
        return arrays[()]
    groups: dict[str | int, dict[Path, Any]] = {}
    for (head, *rest), array in arrays.items():
        groups.setdefault(head, {})[tuple(rest)] = array
    parts = {key: nested(group) for key, group in groups.items()}
    return tuple(parts.values()) if 0 in parts else parts
