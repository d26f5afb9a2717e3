"""What a learner is given, and what it offers in return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor

# One array, or one per named part of a Dict or Tuple observation.
Observation: TypeAlias = "Tensor | Mapping[str, Tensor]"
Batch: TypeAlias = Mapping[str, Any]
# Scalars by name. The entry `errors`, if there is one, holds a TD error per row.
Metrics: TypeAlias = "dict[str, Tensor]"
Activation: TypeAlias = Literal["relu", "silu"]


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


@dataclass(frozen=True)
class Settings:
    """The `algo` section of docs/config.md, with every `auto` decided."""

    gamma: float = 0.99
    tau: float = 0.005
    lr: float = 3e-4
    actor_lr: float | None = None  # None is `lr`
    hidden: tuple[int, ...] = (256, 256)
    actor_hidden: tuple[int, ...] | None = None  # None is `hidden`
    policy_delay: int = 1
    normalize_obs: bool = False
    damp_sparse_obs: bool = False
    normalize_rewards: bool = False
    critic_activation: Activation = "relu"
    layer_norm: bool = False
    pessimism: float = 1.0
    atoms: int | None = None  # None gives each twin one output
    value_limit: float = 25.0
    image_shift: int = 4
    alpha: float | None = None  # None tunes it
    initial_alpha: float = 1.0
    target_entropy: float | None = None  # None derives it from the action space
    target_entropy_scale: float = 1.0
    exploration_noise: float = 0.1
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    kwargs: dict[str, Any] = field(default_factory=dict)
    bf16: bool = False
    seed: int = 0
