"""What a run asks of recorded steps, and what is known of where they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple, TypeAlias

from collectors.envs.spaces import Part, Spaces
from collectors.sample import EnvSample
from collectors.stages.stage import Stage
from collectors.support.tree import dotted

PIECE_BYTES = 1 << 22

ActionUnits: TypeAlias = Literal["env", "unit"]


class SourceError(ValueError):
    """Whoever catches it adds the setting and the file. `place` names an episode."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.place = place


class Origin(NamedTuple):
    """What a run's rows mean. The buffers that a run or `collect` saves hold it."""

    env: str | None
    action_repeat: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    stages: Mapping[str, str] = {}  # their marks


@dataclass(frozen=True)
class Reading:
    """The user's account of a source, from the `demos` keys. None is `auto`."""

    keys: dict[str, list[str]] = field(default_factory=dict)
    action_units: ActionUnits | None = None
    action_repeat: int | None = None
    endings: Literal["terminal", "timeout"] | None = None
    pays_last_step: bool = False


@dataclass(frozen=True)
class Needs:
    """The env and the run that the steps must suit."""

    spaces: Spaces
    sample: EnvSample = field(default_factory=EnvSample)
    env: str | None = None
    time_limit: int | None = None  # in frames
    action_repeat: int = 1
    narrowed_actions: bool = False  # the env itself takes wider ones
    goes_on_after_success: bool = False  # known to; others may too
    n_step: int = 1
    hindsight: bool = False
    control_hz: float | None = None
    stages: Sequence[Stage] = ()  # those that change what rows hold
    marks: Mapping[str, str] = field(default_factory=dict)  # theirs
    own_spaces: Spaces | None = None  # before them

    @property
    def before_stages(self) -> "Needs":
        return replace(self, spaces=self.own_spaces or self.spaces, stages=(), marks={})

    @property
    def origin(self) -> Origin:
        return Origin(
            self.env, self.action_repeat, self.spaces.low, self.spaces.high, dict(self.marks)
        )

    @cached_property
    def parts(self) -> dict[str, Part]:
        """By the name of their field in a row."""
        sides = {"obs": self.spaces.actor, "critic": self.spaces.critic}
        return {dotted(side, part.name): part for side, parts in sides.items() for part in parts}

    @property
    def has_windows(self) -> bool:
        return (self.spaces.history or 1) > 1 or self.spaces.history_actions

    @property
    def piece_rows(self) -> int:
        return max(PIECE_BYTES // (4 * sum(prod(part.shape) for part in self.parts.values())), 1)
