"""Splits transitions into frames and the rows that refer to them.

The writer keeps a copy of each env's window, its *tail*. A row that reached far back would make the
ring drop all rows before it too early. So an env that has fallen behind has its tail stored again.
"""

import numpy as np

from offpolicy.replay.history import HistoryRing
from offpolicy.replay.layout import FRAME_ACTIONS, PREVIOUS
from offpolicy.replay.writing.packing import PackedRows
from offpolicy.replay.writing.writer import OpenEpisodes, Writer

REACH_SHARE = 0.5  # of the capacity: how far back a new row's window may begin


class HistoryWriter(Writer):
    """Here the rows of one call are sorted by env, unless they are called `packed`."""

    _ring: HistoryRing
    _has_short_path = False

    def __init__(self, ring: HistoryRing) -> None:
        super().__init__(ring)
        self._length, self._frame = ring.layout.history, ring.layout.frame
        # An episode's observation number n is at n % length.
        tail = [("newest", np.int64), ("frames", np.uint8, (self._length, self._frame.row_bytes))]
        self.open_episodes = OpenEpisodes(np.dtype(tail))

    def _append_alone(self, packed: PackedRows) -> None:
        raise ValueError(
            "a buffer with history needs env_ids, to know which observations came before each "
            "row. With one env, pass zeros"
        )

    def _store(self, packed: PackedRows, order: np.ndarray, places: np.ndarray) -> None:
        ring, tails, length = self._ring, self.open_episodes.tails, self._length
        steps = packed.steps[order].astype(np.int64)
        continued = np.flatnonzero((np.diff(places, prepend=-1) != 0) & (steps > 0))
        self._require_continuity(packed, order, places, steps, continued)

        # Each row brings its next observation's frame, after some that lead up to it.
        leads = self._leads(steps, continued, tails["newest"][places[continued]])
        lasts, first = (leads + 1).cumsum() - 1, ring.frames.committed
        owners = np.arange(len(order)).repeat(leads + 1)
        positions = np.arange(len(owners))
        in_tail = places[owners], (steps[owners] + 1 - lasts[owners] + positions) % length
        frames = tails["frames"][in_tail]  # right for the tails that are stored again
        self._fill(frames, lasts, packed, order, "next_")
        self._fill(frames, lasts[steps == 0] - 1, packed, order[steps == 0], "")

        previous = self._frame.records(frames)[PREVIOUS]
        previous[:] = first + positions - 1
        previous[(lasts - leads)[leads > 0]] += 1
        linked = continued[leads[continued] == 0]
        previous[lasts[linked]] = tails["newest"][places[linked]]

        rows = np.zeros((len(order), ring.layout.row_bytes), np.uint8)
        records = ring.layout.records(rows)
        for name in ring.layout.fields.keys() - {"obs", "next_obs"}:
            records[name] = packed.records[name]
        records["obs"][order], records["next_obs"][order] = previous[lasts], first + lasts
        ring.append_frames(frames)
        ring.append(rows)
        tails["frames"][in_tail], tails["newest"][places] = frames, first + lasts

    def _leads(self, steps: np.ndarray, continued: np.ndarray, newest: np.ndarray) -> np.ndarray:
        """One for an episode's first row, and a whole tail where that is to be stored again."""
        ring, frames = self._ring, self._ring.frames
        leads, firsts = (steps == 0).astype(np.int64), ring.first_frames(newest)
        own_lag = (self._length + 1) * len(self.open_episodes.table)
        reach = max(int(REACH_SHARE * ring.capacity), own_lag)
        while (count := len(steps) + int(leads.sum())) <= ring.capacity:
            limit = max(frames.committed - reach, frames.oldest, frames.oldest_after(count))
            behind = continued[(firsts < limit) & (leads[continued] == 0)]
            if not len(behind):
                return leads
            leads[behind] = np.minimum(steps[behind] + 1, self._length)
        raise ValueError(
            f"{len(steps)} rows with their history take {count} observations, which do not fit "
            f"the capacity of {ring.capacity}; raise it, or add fewer at a time"
        )

    def _fill(
        self, frames: np.ndarray, at: np.ndarray, packed: PackedRows, rows: np.ndarray, prefix: str
    ) -> None:
        records = self._frame.records(frames)
        for field in self._frame.observed:
            records[field.name][at] = packed.records[prefix + field.name][rows]
        for field in self._frame.fields_of(FRAME_ACTIONS):
            records[field.name][at] = packed.records[field.name][rows] if prefix else 0

    def _require_continuity(
        self,
        packed: PackedRows,
        order: np.ndarray,
        places: np.ndarray,
        steps: np.ndarray,
        continued: np.ndarray,
    ) -> None:
        tails = self.open_episodes.tails["frames"]
        kept = self._frame.records(tails[places[continued], steps[continued] % self._length])
        for field in self._frame.observed:
            before = packed.records[f"next_{field.name}"][np.roll(order, 1)]
            before[continued] = kept[field.name]
            differs = (packed.records[field.name][order] != before).reshape(len(order), -1).any(1)
            for row in order[differs & (steps > 0)][:1]:
                raise ValueError(
                    f"{field.name} in row {row} is not the next_{field.name} of that env's "
                    "previous row, so its history would be false. Nothing was written. Check "
                    "env_ids, and call end_episodes when you reset an env that is not done"
                )
