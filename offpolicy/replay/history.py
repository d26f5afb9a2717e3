"""A ring with history: rows that refer to frames, so that each observation is stored once.

Every row held is whole. A frame knows the last row whose window begins with it, and before it is
overwritten the rows up to that one are dropped. So samplers, priorities and the count of steps need
not know of history. Frames are committed before their rows; a kill in between leaves unused frames.
"""

from pathlib import Path

import numpy as np

from offpolicy.replay.layout import OBSERVED, PREVIOUS, HistoryLayout, Layout
from offpolicy.replay.ring import COMMITTED, COUNTER_BYTES, OLDEST, Referred, Ring
from offpolicy.shared.segment import Segment

FRAMES = ".frames"  # a column of a batch in the making; no field's name starts with a dot
FRAME_COUNTERS = slice(4, 8)


class HistoryRing(Ring):
    layout: HistoryLayout
    frames: Ring

    def __init__(self, layout: HistoryLayout, capacity: int, segment: Segment) -> None:
        self._segment, self.frames = segment, Ring.__new__(Ring)
        self.lock = self.frames.lock = segment.lock
        counters = segment.memory[:COUNTER_BYTES].cast("q")
        ends = capacity * np.cumsum([layout.frame.row_bytes, layout.row_bytes])
        frames, rows, uses = np.split(np.frombuffer(segment.memory[COUNTER_BYTES:], "u1"), ends)
        self._bind(layout, capacity, counters, rows)
        self.frames._bind(layout.frame, capacity, counters[FRAME_COUNTERS], frames)
        self._used_until = uses.view(np.int64)  # by a frame's slot: one past that last row
        self._taken_frames: dict[int, int] = {}  # a source's serials to ours, for the last rows

    @property
    def guarded(self) -> Ring:
        """No row is dropped while all frames stay."""
        return self.frames

    def observed(self, name: str, slots: np.ndarray, newest: bool = False) -> np.ndarray:
        serials = self.records["next_obs" if name.startswith("next_") else "obs"][slots]
        if not newest:
            serials = window_serials(self.frames, serials, self.layout.history)
        return self.frames.records[name.removeprefix("next_")][self.frames.slots(serials)]

    def as_added(self, slots: np.ndarray) -> np.ndarray:
        records = np.zeros(len(slots), self.layout.added.dtype)
        for name, field in self.layout.added.fields.items():
            in_frames = field.group in OBSERVED
            records[name] = (
                self.observed(name, slots, True) if in_frames else self.records[name][slots]
            )
        return records

    def referred_to(self, slots: np.ndarray, outcomes: np.ndarray | None) -> Referred:
        """[2, ..., history]: the windows of the observations, and of the next observations."""
        following = self.records["next_obs"][slots if outcomes is None else outcomes]
        newest = np.array([self.records["obs"][slots], following])
        serials = window_serials(self.frames, newest, self.layout.history)
        return {FRAMES: (self.frames, self.frames.slots(serials))}

    def take_over(self, source: Ring, rows: np.ndarray) -> None:
        """Whole windows, also where they reach back to rows that are left behind."""
        theirs, records, known = source.guarded, self.layout.records(rows), self._taken_frames
        newest = np.array([records["obs"], records["next_obs"]])
        wanted = np.unique(window_serials(theirs, newest, self.layout.history)).tolist()
        places = {serial: known[serial] for serial in wanted if serial in known}
        new = [serial for serial in wanted if serial not in places]
        places |= {serial: self.frames.committed + rank for rank, serial in enumerate(new)}
        frames = theirs.rows[theirs.slots(np.array(new, np.int64))]
        previous = self.layout.frame.records(frames)[PREVIOUS]
        # No window reaches past a frame whose predecessor is left behind.
        links = zip(previous.tolist(), new, strict=True)
        previous[:] = [places.get(before, places[own]) for before, own in links]
        self.append_frames(frames)
        for name in ("obs", "next_obs"):
            records[name] = [places[serial] for serial in records[name].tolist()]
        self._taken_frames = places
        self.append(rows)

    def oldest_after(self, count: int) -> int:
        return self.frames.oldest_after(count * self.layout.most_per_row)

    def append_frames(self, frames: np.ndarray) -> None:
        first = self.frames.committed
        slots = self.frames.slots(np.arange(first, first + len(frames)))
        self._drop_rows_before(self._used_until[slots].max(initial=0))
        self._used_until[slots] = 0
        self.frames.append(frames)

    def append(self, rows: np.ndarray) -> None:
        """Their frames come first. A row that lacks one is dropped, with all before it."""
        firsts = self.first_frames(self.layout.records(rows)["obs"])
        ends = self.committed + 1 + np.arange(len(rows))
        whole = firsts >= self.frames.oldest
        self._used_until[self.frames.slots(firsts[whole])] = ends[whole]
        super().append(rows)
        self._drop_rows_before(ends[~whole].max(initial=0))

    def first_frames(self, newest: np.ndarray) -> np.ndarray:
        """Where the windows that end with these frames begin: below `oldest`, if one is gone."""
        return window_serials(self.frames, newest, self.layout.history).min(-1)

    def clear(self) -> None:
        super().clear()
        self.frames.clear()

    def _drop_rows_before(self, serial: int) -> None:
        # A writer that was killed may have marked frames for rows that never came.
        counters = self._counters
        counters[OLDEST] = max(counters[OLDEST], min(int(serial), counters[COMMITTED]))


def new_ring(layout: Layout, capacity: int, path: Path | None = None) -> Ring:
    return (HistoryRing if layout.history else Ring).create(layout, capacity, path)


def window_serials(frames: Ring, newest: np.ndarray, length: int) -> np.ndarray:
    """[..., length], oldest first. An episode's first frame comes before itself, and so pads."""
    serials, previous = np.empty((*newest.shape, length), np.int64), frames.records[PREVIOUS]
    serials[..., -1] = newest
    for back in range(length - 1, 0, -1):
        serials[..., back - 1] = previous[frames.slots(serials[..., back])]
    return serials
