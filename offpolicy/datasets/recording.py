"""Steps that lie one after another in named arrays. Every format is a series of such recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from collectors.envs.spaces import Part
from collectors.support.tree import PLAIN_PART, dotted
from offpolicy.datasets.arrays import Array, Group, Joined, Rising, arrays_in, find
from offpolicy.datasets.interface import Needs, Reading, SourceError

# What D4RL, robomimic, Minari and ManiSkill call them.
OBSERVATIONS = ("observations", "obs")
TERMINATIONS = ("terminals", "terminations", "terminated", "dones")
TIME_OUTS = ("timeouts", "truncations", "truncated")
ISAAC_GROUP = "policy"  # Isaac Lab records this group alone, and without its name
MAX_LISTED = 20


class Place(NamedTuple):
    """How a message names a recording's episodes."""

    name: str = ""  # its file within a folder, and its episode if it is just one
    is_episode: bool = False
    ids: np.ndarray | None = None  # each row's episode, where the source numbers them itself

    def locate(self, closed_before: np.ndarray) -> tuple[str, int]:
        """A row's episode and its step, from the ends that come before it."""
        ends, row = np.flatnonzero(closed_before), len(closed_before)
        number = len(ends) if self.ids is None else self.ids[row]
        name = self.name if self.is_episode else f"{self.name}, episode {number}"
        return name, row - 1 - int(ends.max(initial=-1))


@dataclass
class Recording:
    """`columns` has the actions, each part of the observations, and any next observations.

    Without those, the observations may have one row more than there are steps.
    """

    columns: dict[str, Array]
    names: dict[str, str]  # of those columns, as the source has them
    rewards: np.ndarray
    flagged: np.ndarray  # as a termination
    timed_out: np.ndarray
    closed: np.ndarray  # the episode has no later row
    place: Place
    has_time_outs: bool = True  # whether it has an array for them
    flags_any_end: bool = False  # `dones` alone, which may stand for either kind of end
    lost_start: np.ndarray | None = None  # the rows of episodes whose first steps are gone

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def has_next(self) -> bool:
        return any(field.startswith("next_") for field in self.columns)

    @property
    def has_final(self) -> bool:
        """Whether it has the observation in which an episode ended."""
        return self.has_next or any(one.shape[0] > len(self) for one in self.columns.values())

    def locate(self, row: int) -> tuple[str, int]:
        return self.place.locate(self.closed[:row])


class RecordingReader:
    """Finds the arrays that a run needs in one group."""

    def __init__(self, group: Group, needs: Needs, reading: Reading, place: Place) -> None:
        self._group, self._needs, self._reading = group, needs, reading
        self._place, self._is_episode = place, place.is_episode
        self._opened: dict[str, Array] = {}
        self._action_names = self._find_actions()
        self._count = self._array(self._action_names[0]).shape[0]

    def read(self) -> Recording:
        names = {"actions": self._action_names}
        names |= {field: self._names_of(part) for field, part in self._needs.parts.items()}
        nexts = {f"next_{one}": [f"next_{x}" for x in names[one]] for one in self._needs.parts}
        if any(self._has(name) for several in nexts.values() for name in several):
            names |= nexts
        flag, time_out = self._first_of(TERMINATIONS), self._first_of(TIME_OUTS)
        flagged, timed_out = self._flags(flag), self._flags(time_out)
        if flag == "dones":
            flagged &= ~timed_out
        if self._needs.goes_on_after_success and self._has("success"):
            flagged &= ~self._flags("success")
        closed = np.zeros(self._count, bool) if self._is_episode else flagged | timed_out
        closed[-1:] = True
        self._require_lengths(names, may_have_final=closed.sum() <= 1 and not names.keys() & nexts)
        return Recording(
            {field: self._column(field, several) for field, several in names.items()},
            {field: " + ".join(several) for field, several in names.items()},
            self._rewards(),
            flagged,
            timed_out,
            closed,
            self._place,
            has_time_outs=time_out is not None,
            flags_any_end=flag == "dones" and time_out is None,
        )

    def _find_actions(self) -> list[str]:
        """A Dict or Tuple has an array for each part, unless they were joined into one."""
        if self._has("actions"):
            return ["actions"]
        return [dotted("actions", *leaf.path) for leaf in self._needs.spaces.leaves]

    def _names_of(self, part: Part) -> list[str]:
        """A name in `demos.keys` is looked for among the observations, and then anywhere."""
        held = {name.partition(".")[0] for name in self._group}
        group = next((name for name in OBSERVATIONS if name in held), OBSERVATIONS[0])
        if given := self._reading.keys.get(part.name or PLAIN_PART):
            inside = {name: dotted(group, name) for name in given}
            return [
                name if self._has(name) and not self._has(one) else one
                for name, one in inside.items()
            ]
        names = [dotted(group, part.name)]
        if part.path[:1] == (ISAAC_GROUP,):
            names.append(dotted(group, *part.path[1:]))
        if name := self._first_of(names):
            return [name]
        if (whole := find(self._group, group)) is not None and hasattr(whole, "shape"):
            self._array(group)  # it may be a pickled dict
        raise self._missing(names[0], self._keys_remedy(part, group))

    def _keys_remedy(self, part: Part, group: str) -> str:
        key = f"demos.keys.{part.name or PLAIN_PART}"
        sizes = {
            name.removeprefix(f"{group}."): prod(array.shape[1:])
            for name, array in arrays_in(self._group)
            if name.startswith(f"{group}.")
        }
        if sizes and sum(sizes.values()) == prod(part.shape):
            return f"To join its parts, list them in the env's order: {key}={','.join(sizes)}"
        remedy = (
            f"Name the array, or several to join, in {key}: the env's has the shape {part.shape}"
        )
        if part not in self._needs.spaces.actor:
            seen = ",".join(one.name for one in self._needs.spaces.actor)
            return f"If that was not recorded, set env.critic_keys={seen}. {remedy}"
        return remedy

    def _column(self, field: str, names: list[str]) -> Array:
        arrays = list(map(self._array, names))
        part = self._needs.parts.get(field.removeprefix("next_"))
        flattens = part and len(part.shape) == 1 and (part.name or PLAIN_PART) in self._reading.keys
        return Joined(arrays) if flattens or len(arrays) > 1 else arrays[0]

    def _rewards(self) -> np.ndarray:
        if self._reading.pays_last_step:
            if self._is_episode and self._failed():
                raise self._fault(
                    "it is marked as a failure, which demos.reward=last_step would pay; remove it"
                )
            return np.zeros(self._count)
        if not self._has("rewards"):
            raise self._missing("rewards", "If every episode succeeds, set demos.reward=last_step")
        return self._one_for_each_step("rewards")

    def _failed(self) -> bool:
        """ManiSkill has an array for that, and Isaac Lab an attribute."""
        if self._has("success"):
            return not self._flags("success")[-1:].all()
        return not getattr(self._group, "attrs", {}).get("success", True)

    def _flags(self, name: str | None) -> np.ndarray:
        if name is None:
            return np.zeros(self._count, bool)
        values = self._one_for_each_step(name)
        for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
            place, _ = self._place.locate(values[:row])
            raise SourceError(f"{name} is {values[row]} in row {row}; use 0 or 1", place)
        return values != 0

    def _one_for_each_step(self, name: str) -> np.ndarray:
        self._require_length(name, self._count)
        if (values := self._array(name)[:]).size != self._count:
            raise self._fault(f"{name} has the shape {values.shape}; give one value for each step")
        return values.reshape(self._count)

    def _require_lengths(self, names: dict[str, list[str]], may_have_final: bool) -> None:
        for name in names["actions"]:
            self._require_length(name, self._count)
        observed = [name for field in names if field != "actions" for name in names[field]]
        has_final = may_have_final and self._array(observed[0]).shape[0] == self._count + 1
        for name in observed:
            self._require_length(name, self._count + has_final)

    def _require_length(self, name: str, wanted: int) -> None:
        if (length := self._array(name).shape[0]) != wanted:
            raise self._fault(
                f"{name} has {length:,} rows, but actions has {self._count:,}. Give each array one "
                "row for each step"
            )

    def _has(self, name: str) -> bool:
        return name in self._opened or hasattr(find(self._group, name), "shape")

    def _first_of(self, names: Sequence[str]) -> str | None:
        return next(filter(self._has, names), None)

    def _array(self, name: str) -> Array:
        if name in self._opened:
            return self._opened[name]
        array: Any = find(self._group, name)
        if array is None or isinstance(array, Mapping):
            raise self._missing(name, "See docs/demonstrations.md for the names")
        if array.dtype.kind not in "biuf":
            raise self._fault(
                f"{name} holds {'Python objects' if array.dtype.kind == 'O' else array.dtype}, and "
                "only numbers are read, so that nothing is unpickled. Join all episodes into one "
                "array, and save a Dict's parts under names such as observations.position"
            )
        if not array.shape:
            raise self._fault(f"{name} is a single value; give one for each step")
        return self._opened.setdefault(name, Rising(array))

    def _missing(self, name: str, remedy: str) -> SourceError:
        held = islice(arrays_in(self._group), MAX_LISTED)
        listed = ", ".join(f"{one} {tuple(array.shape or ())}" for one, array in held) or "none"
        return self._fault(f"it has no array {name}. It has {listed}. {remedy}")

    def _fault(self, message: str) -> SourceError:
        return SourceError(message, self._place.name)
