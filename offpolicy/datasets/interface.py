"""What every format is turned into: pieces of steps, with a name for each array."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from collectors.envs.describe import SpaceOptions
from collectors.envs.spaces import Part, Spaces

PIECE_BYTES = 1 << 22

ActionUnits: TypeAlias = Literal["env", "unit"]


class SourceError(ValueError):
    """Whoever catches it adds the setting and the file."""

    def __init__(self, message: str, episode: int | None = None) -> None:
        super().__init__(message)
        self.episode = episode


@dataclass(frozen=True)
class Needs:
    """What the run asks of the steps."""

    spaces: Spaces
    options: SpaceOptions
    time_limit: int | None
    n_step: int
    hindsight: bool

    @property
    def parts(self) -> dict[str, Part]:
        """By the name of their field in a row."""
        sides = {"obs": self.spaces.actor, "critic": self.spaces.critic}
        return {
            f"{side}.{part.name}".removesuffix("."): part
            for side, parts in sides.items()
            for part in parts
        }

    @property
    def has_windows(self) -> bool:
        return (self.spaces.history or 1) > 1 or self.spaces.history_actions

    @property
    def piece_rows(self) -> int:
        values = sum(np.prod(part.shape, dtype=int) for part in self.parts.values())
        return max(PIECE_BYTES // (4 * int(values)), 1)


class Piece(NamedTuple):
    """Each array has one entry for each step. One episode's steps come in order."""

    columns: dict[str, np.ndarray]  # by field, with the source's own dtypes and units
    episodes: np.ndarray  # as the source numbers them
    steps: np.ndarray
    closed: np.ndarray  # the episode has no later step, whatever the flags say

    def select(self, rows: np.ndarray | slice) -> "Piece":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Piece(columns, self.episodes[rows], self.steps[rows], self.closed[rows])


class Source(Protocol):
    """It is read twice: to check and count it, and then to store it."""

    action_units: ActionUnits  # what its format means, unless the user says otherwise
    is_saved_buffer: bool  # its episodes may interleave, lack their start, or be single rows
    has_next_observations: bool
    names: Mapping[str, str]  # its array for each field, where that has another name

    def pieces(self) -> Iterator[Piece]: ...
