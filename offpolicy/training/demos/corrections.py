"""Copies the replay's corrected steps into a ring of their own, where they last longer.

Only the learner writes that ring, so collectors and their transports need not know of it. Steps
that were corrected in a row form an episode there, at whose end n-step returns bootstrap.
"""

import numpy as np

from collectors.chunk import CORRECTED
from offpolicy.replay.history import HistoryRing, window_serials
from offpolicy.replay.layout import CLOSED, EPISODE, PREVIOUS, STEP
from offpolicy.replay.ring import Ring
from offpolicy.shared.fence import Fence

PIECE_BYTES = 1 << 22


class CorrectionCopier:
    def __init__(self, replay: Ring, ring: Ring, fence: Fence) -> None:
        self._replay, self._ring, self._fence = replay, ring, fence
        self.next_serial = replay.committed  # of the replay
        fitting = ring.capacity // (2 * ((ring.layout.history or 0) + 1))
        self._max_rows = max(min(PIECE_BYTES // ring.layout.sampled_bytes, fitting), 1)
        # From the replay's episode and step that would continue a run, to those that it has here.
        self._runs: dict[tuple[int, int], tuple[int, int]] = {}
        self._frames: dict[int, int] = {}  # from the replay's serials to ours, for the last rows

    def catch_up(self) -> None:
        """What a checkpoint's fence holds back is left to a later call."""
        replay, ring = self._replay, self._ring
        while self.next_serial < replay.committed:
            with replay.lock, ring.lock:
                serials = np.arange(max(self.next_serial, replay.oldest), replay.committed)
                found = serials[replay.records[CORRECTED][replay.slots(serials)]]
                chosen, later = np.split(found, [self._max_rows])
                if len(chosen):
                    if self._fence.blocks(ring.oldest_after(len(chosen))):
                        return
                    self._append(replay.records[replay.slots(chosen)])
                self.next_serial = int(later[0]) if len(later) else replay.committed

    def _append(self, found: np.ndarray) -> None:
        ring = self._ring
        rows = np.zeros((len(found), ring.layout.row_bytes), np.uint8)
        records = ring.layout.records(rows)
        for name in ring.layout.transition_names:
            records[name] = found[name]
        if len(self._runs) > ring.capacity:  # nearly all of them have ended
            self._runs.clear()
        places = zip(found[EPISODE].tolist(), found[STEP].tolist(), strict=True)
        for row, (episode, step) in enumerate(places):
            run, place = self._runs.pop((episode, step), (ring.committed + row, 0))
            self._runs[episode, step + 1] = run, place + 1
            records[EPISODE][row], records[STEP][row] = run, place
        records[CLOSED] = found[CLOSED]
        if isinstance(ring, HistoryRing):
            self._append_frames(ring, records)
        ring.append(rows)

    def _append_frames(self, ring: HistoryRing, records: np.ndarray) -> None:
        """Whole windows, also where they reach back to steps that nobody corrected."""
        source = self._replay.frames
        assert source is not None
        newest = np.array([records["obs"], records["next_obs"]])
        wanted = np.unique(window_serials(source, newest, ring.layout.history)).tolist()
        places = {serial: self._frames[serial] for serial in wanted if serial in self._frames}
        new = [serial for serial in wanted if serial not in places]
        places |= {serial: ring.frames.committed + rank for rank, serial in enumerate(new)}
        frames = source.rows[source.slots(np.array(new, np.int64))]
        previous = ring.layout.frame.records(frames)[PREVIOUS]
        # No window reaches past a frame whose predecessor is left behind.
        links = zip(previous.tolist(), new, strict=True)
        previous[:] = [places.get(before, places[own]) for before, own in links]
        ring.append_frames(frames)
        for name in ("obs", "next_obs"):
            records[name] = [places[serial] for serial in records[name].tolist()]
        self._frames = places
