"""Rows in a circle, and the counters that say which of them may be read.

Every row has a serial number. The rows held are `oldest` up to, but not including, `committed`;
both only grow, and change only under the lock. A writer first raises `oldest` past the rows that it
will overwrite, then copies, then raises `committed`. If it is killed in between, what it wrote is
outside the window, and there is nothing to repair.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from offpolicy.replay.layout import Layout
from offpolicy.shared.segment import Segment

OLDEST, COMMITTED, EDITS = range(3)
COUNTER_BYTES = 64


class Ring:
    """Every method expects the caller to hold `lock`."""

    read_only = False
    lock: Any
    frames: "Ring | None" = None  # with history, the ring that holds the observations

    def __init__(self, layout: Layout, capacity: int, segment: Segment) -> None:
        self._segment = segment
        self.lock = segment.lock
        counters = segment.memory[:COUNTER_BYTES].cast("q")
        self._bind(layout, capacity, counters, np.frombuffer(segment.memory[COUNTER_BYTES:], "u1"))

    def _bind(self, layout: Any, capacity: int, counters: memoryview, data: np.ndarray) -> None:
        self.layout: Layout = layout
        self.capacity = capacity
        self._counters = counters
        self.rows = data.reshape(capacity, layout.row_bytes)
        self.records = layout.records(self.rows)

    @classmethod
    def create(cls, layout: Layout, capacity: int, path: Path | None = None) -> Self:
        nbytes = COUNTER_BYTES + capacity * layout.stored_bytes
        if path is None:
            return cls(layout, capacity, Segment.create(nbytes))
        description = json.dumps([capacity, layout.to_plain()], sort_keys=True)
        return cls(layout, capacity, Segment.on_disk(path, nbytes, description, layout.version))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout, self.capacity, self._segment)

    @property
    def nbytes(self) -> int:
        return self.capacity * self.layout.stored_bytes

    @property
    def oldest(self) -> int:
        return self._counters[OLDEST]

    @property
    def committed(self) -> int:
        return self._counters[COMMITTED]

    @property
    def edits(self) -> int:
        """Counts changes to committed rows. An index or a mirror that sees it rise starts anew."""
        return self._counters[EDITS]

    def __len__(self) -> int:
        return self._counters[COMMITTED] - self._counters[OLDEST]

    def slots(self, serials: Any) -> Any:
        return serials % self.capacity

    def spans(self, first: int, end: int, max_rows: int) -> Iterator[slice]:
        """The slots of the serials `first` up to `end`, as slices of at most `max_rows` rows."""
        while first < end:
            slot = self.slots(first)
            count = min(end - first, self.capacity - slot, max(max_rows, 1))
            yield slice(slot, slot + count)
            first += count

    def copies(self, first: int, end: int, max_rows: int) -> Iterator[tuple[int, np.ndarray]]:
        """Those of these rows that are still held, in pieces, each with its first serial.

        Unlike the other methods, this takes the lock itself, for one piece at a time.
        """
        while True:
            with self.lock:
                first = max(first, self.oldest)
                if first >= end:
                    return
                piece = self.rows[next(self.spans(first, end, max_rows))].copy()
            yield first, piece
            first += len(piece)

    def observed(self, name: str, slots: np.ndarray, newest: bool = False) -> np.ndarray:
        """One field of these rows' observations, as a batch has it, or only its `newest` step."""
        return self.records[name][slots]

    def as_added(self, slots: np.ndarray) -> np.ndarray:
        """The records of these rows, in `layout.added`."""
        return self.layout.records(self.rows.take(slots, axis=0))

    def referred_to(self, slots: np.ndarray, outcomes: np.ndarray | None) -> "Referred":
        """What a batch of these rows needs from other rings, by the name of its column."""
        return {}

    def take_over(self, source: "Ring", rows: np.ndarray) -> None:
        """Append rows that were copied from `source`, with anything that they refer to."""
        self.append(rows)

    @property
    def guarded(self) -> "Ring":
        """That whose rows a checkpoint's fence guards."""
        return self

    def oldest_after(self, count: int) -> int:
        """How far adding so many rows may raise the `oldest` of the guarded ring."""
        return self.committed + count - self.capacity

    def append(self, rows: np.ndarray) -> None:
        counters, capacity = self._counters, self.capacity
        first = counters[COMMITTED]
        end = first + len(rows)
        if end - capacity > counters[OLDEST]:
            counters[OLDEST] = end - capacity
        self._copy_in(rows, first % capacity)
        counters[COMMITTED] = end

    def _copy_in(self, rows: np.ndarray, slot: int) -> None:
        room = self.capacity - slot
        if len(rows) <= room:
            self.rows[slot : slot + len(rows)] = rows
        else:
            self.rows[slot:] = rows[:room]
            self.rows[: len(rows) - room] = rows[room:]

    def overwrite(self, slots: np.ndarray, rows: np.ndarray) -> None:
        self._counters[EDITS] += 1
        self.rows[slots] = rows

    def clear(self) -> None:
        self._counters[EDITS] += 1
        self._counters[OLDEST] = self._counters[COMMITTED]

    def start_at(self, serial: int) -> None:
        """Make a new ring go on with the numbering of a saved one."""
        self._counters[OLDEST] = self._counters[COMMITTED] = serial


Referred: TypeAlias = dict[str, tuple[Ring, np.ndarray]]  # a ring, and slots in it
