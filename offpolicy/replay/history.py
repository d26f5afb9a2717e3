"""A ring with history: rows that refer to frames, so that each observation is stored once.

Every row held is whole. A frame knows the last row whose window begins with it, and before it is
overwritten the rows up to that one are dropped. So samplers, priorities and the count of steps need
not know of history. Frames are committed before their rows; a kill in between leaves unused frames.
"""

from pathlib import Path

import numpy as np

from offpolicy.replay.layout import OBSERVED, PREVIOUS, HistoryLayout, Layout
from offpolicy.replay.ring import COMMITTED, COUNTER_BYTES, OLDEST, Ring
from offpolicy.shared.segment import Segment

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

    def oldest_after(self, count: int) -> int:
        return self.frames.oldest_after(count * (self.layout.history + 1))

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


def window_slots(ring: Ring, newest: np.ndarray) -> np.ndarray:
    assert ring.frames is not None
    return ring.frames.slots(window_serials(ring.frames, newest, ring.layout.history or 1))


def observed(ring: Ring, name: str, slots: np.ndarray, newest: bool = False) -> np.ndarray:
    """One field of these rows' observations, as a batch has it, or only its `newest` frame."""
    if ring.frames is None:
        return ring.records[name][slots]
    serials = ring.records["next_obs" if name.startswith("next_") else "obs"][slots]
    frame_slots = ring.frames.slots(serials) if newest else window_slots(ring, serials)
    return ring.frames.records[name.removeprefix("next_")][frame_slots]


def single_steps(ring: Ring, slots: np.ndarray) -> np.ndarray:
    """The rows as a buffer without history would hold them, as records."""
    records = np.zeros(len(slots), ring.layout.added.dtype)
    for name, field in ring.layout.added.fields.items():
        in_frames = field.group in OBSERVED
        records[name] = (
            observed(ring, name, slots, True) if in_frames else ring.records[name][slots]
        )
    return records
