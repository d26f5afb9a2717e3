"""An env's spaces as plain data, which a learner and a saved policy can use without the env."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from collectors.envs.actions import ActionSpace, Leaf
from collectors.support.tree import (
    ACTIONS_PART,
    PLAIN_PART,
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
class Spaces(ActionSpace):
    actor: tuple[Part, ...]
    critic: tuple[Part, ...]  # empty when the critic sees what the actor sees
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
        if shape := self.stored_action.shape:
            return Part((ACTIONS_PART,), "vector", shape, "float32")
        return Part((ACTIONS_PART,), "category", (), "int64", ((0, self.action_dim),))

    def with_unit_actions(self, count: int, choices: tuple[int, ...] = ()) -> "Spaces":
        """For a stage whose actions are one vector, in the form in which they are stored."""
        return replace(
            self,
            discrete=False,
            action_shape=(count,),
            action_dtype="float32",
            low=(-1.0,) * count,
            high=(1.0,) * count,
            choices=choices,
            action_leaves=(),
        )

    def to_plain(self) -> dict[str, Any]:
        return asdict(self) | {"action_leaves": tuple(map(tuple, self.action_leaves))}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> "Spaces":
        sides: dict[str, Any] = {
            side: tuple(Part(**part) for part in plain[side]) for side in ("actor", "critic")
        }
        sides["action_leaves"] = tuple(Leaf(*leaf) for leaf in plain.get("action_leaves", ()))
        return Spaces(**plain | sides)

    def __str__(self) -> str:
        actor, critic = (
            ", ".join(f"{part.name} {part.dtype} {part.shape}".strip() for part in parts)
            for parts in (self.actor, self.critic)
        )
        privileged = f"; critic {critic}" if critic else ""
        if self.history:
            privileged += f"; a history of {self.history}" + " with actions" * self.history_actions
        return f"obs {actor}{privileged}; actions {self.action_summary}"


def stored_structure(parts: tuple[Part, ...]) -> "Structure | None":
    """One array for a plain observation, else a flat dict whose keys are dotted paths."""
    arrays: dict[str, Structure] = {part.name: spec(part.shape, part.dtype) for part in parts}
    return arrays.get("", arrays) or None


def select(parts: tuple[Part, ...], obs: Any) -> Any:
    """Copy the parts out of an env's observations, in the form of `stored_structure`."""
    with np.errstate(over="ignore"):  # 1e300 becomes an infinity, which the collector reports
        arrays = {part.name: to_numpy(leaf_at(obs, part.path)).astype(part.dtype) for part in parts}
    return arrays.get("", arrays)
