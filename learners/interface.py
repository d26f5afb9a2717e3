"""What a learner is given, and what it offers in return."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from learners.settings import Settings

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

# One array, or one per named part of a Dict or Tuple observation.
Observation: TypeAlias = "Tensor | Mapping[str, Tensor]"
Batch: TypeAlias = Mapping[str, Any]
# Scalars by name. The entry `errors`, if there is one, holds a TD error per row.
Metrics: TypeAlias = "dict[str, Tensor]"
Head: TypeAlias = Literal["gaussian", "deterministic"]

# Here because the policy's torch form and its NumPy form must agree on them.
LOG_STD_RANGE = (-20.0, 2.0)  # as in the SAC authors' code
IMPOSSIBLE = -1e9  # the logit of an option that a choice lacks
NORMALIZED_LIMIT = 10.0  # a feature that has hardly moved so far must not swamp the rest


class UnusablePartError(ValueError):
    """A user's module or subclass cannot be trained. The message has the cause and the remedy."""


class Part(Protocol):
    """One array of an observation. The only part of a plain observation has the name ''."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Literal["vector", "category", "image"]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The first value and the number of values, for each element of a category."""

    @property
    def channels_last(self) -> bool: ...
    @property
    def standardized(self) -> bool:
        """Whether it is an image whose range is not that of bytes."""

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
    def discrete(self) -> bool:
        """Whether an action is one choice, stored as its index."""

    @property
    def choices(self) -> tuple[int, ...]:
        """Otherwise, if any dimension is a choice: how many values each has, or 0 for any."""

    @property
    def action_dim(self) -> int:
        """The length of an action, or the number of discrete actions."""


@dataclass(frozen=True)
class RunnerPlan:
    """How far a learner may go to make its step fast."""

    plain: bool  # stay eager, whatever the rest says
    use_cache: bool
    compile: bool
    required: bool  # compiling was asked for, so even a missing compiler is worth a warning
    wait: bool  # for the caller: no update may come before the compiler has ended
    threaded: bool
    warn: Callable[[str], None]
    longest_block: int = 1


class Acceleration(Protocol):
    @property
    def compiled(self) -> bool:
        """Whether updates now run compiled, or as a CUDA graph."""

    def poll(self) -> bool:
        """Switch to the compiled step once it is ready. True while it is being built."""

    def close(self) -> None: ...


class Learner(Protocol):
    spaces: Spaces
    settings: Settings
    device: torch.device
    updates: int
    observes: bool  # whether it needs `observe` to be called

    def update_block(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        """Make an update for each of the stacked batches.

        After the first, it may stop early. Each metric is stacked over the updates that gave it.
        """

    def observe(self, rows: Batch) -> None:
        """Count new rows, given on the host, into any statistics."""

    def set_progress(self, progress: float) -> None:
        """Before each block: the share of the run that is done."""

    def accelerate(self, batches: Batch, plan: RunnerPlan) -> Acceleration | None:
        """Begin to make updates on such batches faster. None if this learner cannot."""

    def policy(self) -> nn.Module: ...

    def is_finite(self) -> bool: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> object: ...

    def load_weights(self, state: Mapping[str, Any]) -> None:
        """Start from another learner's state, with new optimisers where that is possible."""
