"""Steps that lie one after another in named arrays, as most formats have them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from collectors.support.tree import dotted
from offpolicy.datasets.arrays import Array
from offpolicy.datasets.interface import Needs, Piece, SourceError

MAX_LISTED = 20


class Groups(NamedTuple):
    """What a format calls its observations."""

    obs: str
    next_obs: str

    def names(self, needs: Needs) -> dict[str, str]:
        return {
            prefix + field: dotted(group, part.name)
            for prefix, group in zip(("", "next_"), self, strict=True)
            for field, part in needs.parts.items()
        }


class Recording:
    """`episode` is its number, if it holds only one."""

    def __init__(
        self, arrays: Mapping[str, Array], groups: Groups, needs: Needs, episode: int | None = None
    ) -> None:
        self._arrays, self._needs, self._episode = arrays, needs, episode
        self.has_next = any(f"{name}.".startswith(f"{groups.next_obs}.") for name in arrays)
        self._names = {"actions": "actions", "rewards": "rewards"} | {
            field: name
            for field, name in groups.names(needs).items()
            if self.has_next or not field.startswith("next_")
        }
        self.count = self._array("actions").shape[0]
        for name in self._names.values():
            self._require_length(name)

    def flags(self, name: str) -> np.ndarray:
        self._require_length(name)
        values = self._arrays[name][:]
        if values.size != self.count:
            raise self._fault(f"{name} has the shape {values.shape}; give one flag for each step")
        values = values.reshape(self.count)
        for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
            episode = (self._episode or 0) + int(np.count_nonzero(values[:row]))
            raise SourceError(f"{name} is {values[row]} in row {row}; use 0 or 1", episode)
        return values != 0

    def pieces(self, terminated: np.ndarray, timed_out: np.ndarray) -> Iterator[Piece]:
        """Without next observations, an episode's last step is kept only if it terminated."""
        dones = terminated | timed_out
        lasts = dones.copy()
        lasts[-1:] = True
        kept = np.ones(self.count, bool) if self.has_next else terminated | ~lasts
        closed = lasts | np.append(~kept[1:], True)
        if self._needs.hindsight and not self.has_next and terminated.any():
            raise self._fault(
                "replay.hindsight needs the goal that an episode's last step achieved, and there "
                "are no next observations. Record those too"
            )
        ends, size = np.flatnonzero(lasts), self._needs.piece_rows
        starts = np.append(0, ends + 1)
        for first, columns in zip(range(0, self.count, size), self._columns(lasts), strict=True):
            rows = np.arange(first, min(first + size, self.count))
            episodes = ends.searchsorted(rows)
            columns |= {"dones": dones[rows], "truncated": dones[rows] & ~terminated[rows]}
            steps, episodes = rows - starts[episodes], episodes + (self._episode or 0)
            yield Piece(columns, episodes, steps, closed[rows]).select(kept[rows])

    def _columns(self, lasts: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        size, shifted = self._needs.piece_rows, {} if self.has_next else self._needs.parts
        # The actor and the critics may share an array, and it is read only once.
        ahead = {self._names[field] for field in shifted}
        held = {name: self._arrays[name][:1] for name in ahead}
        for first in range(0, self.count, size):
            count, read = min(size, self.count - first), {}
            for name in set(self._names.values()) - ahead:
                read[name] = self._arrays[name][first : first + count]
            for name in ahead:
                following = self._arrays[name][first + 1 : first + count + 1]
                read[name] = np.concatenate([held[name], following])
                held[name] = read[name][-1:]
            columns = {field: read[name][:count] for field, name in self._names.items()}
            # Nothing is bootstrapped after a termination, so its own observation stands in.
            nexts = np.arange(count) + ~lasts[first : first + count]
            yield columns | {f"next_{field}": read[self._names[field]][nexts] for field in shifted}

    def _array(self, name: str) -> Array:
        if (array := self._arrays.get(name)) is None:
            plain = self._arrays.get(name.partition(".")[0])
            if plain is not None and plain.dtype.kind == "O":
                return self._array(name.partition(".")[0])
            held = ", ".join(sorted(self._arrays)[:MAX_LISTED]) or "none"
            raise self._fault(
                f"it has no array {name}, which the env and the format need. It has {held}. See "
                "docs/demonstrations.md for the names"
            )
        if array.dtype.kind not in "biuf":
            raise self._fault(
                f"{name} holds {'Python objects' if array.dtype.kind == 'O' else array.dtype}, and "
                "only numbers are read, so that nothing is unpickled. Join all episodes into one "
                "array, and save a Dict's parts under names such as observations.position"
            )
        if not array.shape:
            raise self._fault(f"{name} is a single value; give one for each step")
        return array

    def _require_length(self, name: str) -> None:
        if (length := self._array(name).shape[0]) != self.count:
            raise self._fault(
                f"{name} has {length:,} rows, but actions has {self.count:,}. Give each array one "
                "row for each step"
            )

    def _fault(self, message: str) -> SourceError:
        return SourceError(message, self._episode)
