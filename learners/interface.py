"""What a learner is given, and what it offers in return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor

# One array, or one per named part of a Dict or Tuple observation.
Observation: TypeAlias = "Tensor | Mapping[str, Tensor]"
Batch: TypeAlias = Mapping[str, Any]
# Scalars by name. The entry `errors`, if there is one, holds a TD error per row.
Metrics: TypeAlias = "dict[str, Tensor]"


class Part(Protocol):
    """One array of an observation. The only part of a plain observation has the name ''."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Literal["vector", "category", "image"]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The first value and the number of values, for each element of a category."""

    @property
    def channels_last(self) -> bool: ...
    @property
    def width(self) -> int:
        """How many inputs of a dense layer the part fills. An image fills none."""


class Spaces(Protocol):
    @property
    def actor(self) -> Sequence[Part]: ...
    @property
    def critic(self) -> Sequence[Part]:
        """Empty when the critic sees what the actor sees."""

    @property
    def discrete(self) -> bool: ...
    @property
    def action_dim(self) -> int:
        """The length of an action, or the number of discrete actions."""
