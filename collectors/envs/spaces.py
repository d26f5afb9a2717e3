"""An env's spaces as plain data, which a learner and a saved policy can use without the env."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from collectors.support.tree import (
    ACTIONS_PART,
    PLAIN_PART,
    ArraySpec,
    Path,
    Structure,
    dotted,
    leaf_at,
    spec,
    to_numpy,
)


@dataclass(frozen=True)
class Part:
    """One array of an observation, with the dtype in which it is stored."""

    path: Path
    kind: Literal["vector", "category", "image"]
    shape: tuple[int, ...]
    dtype: str
    categories: tuple[tuple[int, int], ...] = ()
    channels_last: bool = False
    standardized: bool = False  # an image whose range is not that of bytes

    @cached_property
    def name(self) -> str:
        return dotted(*self.path)

    @property
    def width(self) -> int:
        if self.kind == "vector":
            return prod(self.shape)
        return sum(count for _, count in self.categories)

    def stacked(self, count: int) -> "Part":
        return replace(self, shape=(count, *self.shape), categories=self.categories * count)


@dataclass(frozen=True)
class Spaces:
    actor: tuple[Part, ...]
    critic: tuple[Part, ...]  # empty when the critic sees what the actor sees
    discrete: bool
    action_shape: tuple[int, ...]
    action_dtype: str
    low: tuple[float, ...]  # for discrete actions, the first and the last
    high: tuple[float, ...]
    history: int | None = None
    history_actions: bool = False

    @cached_property
    def windowed(self) -> "Spaces":
        """As the networks and a batch have them. With history, each part holds so many steps."""
        if not (count := self.history):
            return self

        def windows(parts: tuple[Part, ...]) -> tuple[Part, ...]:
            if parts and self.history_actions:
                named = (replace(part, path=part.path or (PLAIN_PART,)) for part in parts)
                parts = (*named, self.action_part)
            return tuple(part.stacked(count) for part in parts)

        sides = windows(self.actor), windows(self.critic)
        return replace(self, actor=sides[0], critic=sides[1], history=None, history_actions=False)

    @property
    def action_part(self) -> Part:
        """A stored action, as an input."""
        if self.discrete:
            return Part((ACTIONS_PART,), "category", (), "int64", ((0, self.action_dim),))
        return Part((ACTIONS_PART,), "vector", (self.action_dim,), "float32")

    @property
    def action_dim(self) -> int:
        return int(self.high[0] - self.low[0]) + 1 if self.discrete else len(self.low)

    @property
    def stored_action(self) -> ArraySpec:
        return spec((), np.int64) if self.discrete else spec(self.action_dim)

    @cached_property
    def action_bounds(self) -> tuple[np.ndarray, ...]:
        """The lowest and the highest, their middle, and half their distance."""
        low, high = np.array(self.low), np.array(self.high)
        return low, high, (high + low) / 2, (high - low) / 2

    @cached_property
    def _is_unscaled(self) -> bool:
        return set(self.low) == {-1} and set(self.high) == {1}

    def to_env_units(self, actions: np.ndarray) -> np.ndarray:
        """A batch of stored actions as the env takes them, and never outside its space."""
        low, high, middle, reach = self.action_bounds
        if self.discrete:
            return (actions + int(low[0])).astype(self.action_dtype)
        if self._is_unscaled:
            scaled = np.minimum(np.maximum(actions, -1), 1)
        else:
            scaled = np.minimum(np.maximum(middle + reach * actions, low), high)
        if not self.action_dtype.startswith("float"):
            scaled = scaled.round()
        return scaled.astype(self.action_dtype).reshape(len(actions), *self.action_shape)

    def from_env_units(self, actions: np.ndarray) -> np.ndarray:
        low, _, middle, reach = self.action_bounds
        if self.discrete:
            return actions.astype(np.int64) - int(low[0])
        offsets = actions.reshape(len(actions), -1) - middle
        return (offsets / np.where(reach > 0, reach, 1.0)).clip(-1.0, 1.0)

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> "Spaces":
        sides: dict[str, Any] = {
            side: tuple(Part(**part) for part in plain[side]) for side in ("actor", "critic")
        }
        return Spaces(**plain | sides)

    def __str__(self) -> str:
        actor, critic = (
            ", ".join(f"{part.name} {part.dtype} {part.shape}".strip() for part in parts)
            for parts in (self.actor, self.critic)
        )
        privileged = f"; critic {critic}" if critic else ""
        if self.history:
            privileged += f"; a history of {self.history}" + " with actions" * self.history_actions
        return f"obs {actor}{privileged}; actions {list(self.low)} to {list(self.high)}"


def stored_structure(parts: tuple[Part, ...]) -> "Structure | None":
    """One array for a plain observation, else a flat dict whose keys are dotted paths."""
    arrays: dict[str, Structure] = {part.name: spec(part.shape, part.dtype) for part in parts}
    return arrays.get("", arrays) or None


def select(parts: tuple[Part, ...], obs: Any) -> Any:
    """Copy the parts out of an env's observations, in the form of `stored_structure`."""
    with np.errstate(over="ignore"):  # 1e300 becomes an infinity, which the collector reports
        arrays = {part.name: to_numpy(leaf_at(obs, part.path)).astype(part.dtype) for part in parts}
    return arrays.get("", arrays)
