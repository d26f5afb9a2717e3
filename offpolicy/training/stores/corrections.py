"""Copies the replay's corrected steps into a ring of their own, where they last longer.

Only the learner writes that ring, so collectors and their transports need not know of it. Steps
that were corrected in a row form an episode there, at whose end n-step returns bootstrap.
"""

from pathlib import Path

import numpy as np

from collectors.envs.corrections import CORRECTED
from offpolicy.console import warn
from offpolicy.replay.layout import CLOSED, EPISODE, STEP
from offpolicy.replay.ring import Ring
from offpolicy.training.stores.store import Store

CORRECTIONS = "corrections.npz"
PIECE_BYTES = 1 << 22


class Corrections(Store):
    stream, file = (2,), CORRECTIONS
    is_observed = False  # they are rows of the replay too, and count once

    def open(self, checkpoint: Path | None) -> None:
        capacity = self.config.demos.max_corrections
        if not (checkpoint and (path := checkpoint / CORRECTIONS).exists()):
            if checkpoint:
                warn(f"{path} is missing, so the run goes on without its earlier corrections")
            self._begin_empty(capacity)
            return
        with self._opened(path) as saved:
            self._hold(saved.copied(capacity, None))
            if (held := len(self.ring)) < saved.count:
                warn(f"demos.max_corrections keeps the newest {held:,} of {saved.count:,} steps")
            saved.restore_priorities(self.ring, self.sampler)

    def follow(self, replay: Ring) -> None:
        self._replay, self.next_serial = replay, replay.committed
        fitting = self.ring.capacity // (2 * self.layout.most_per_row)
        self._max_rows = max(min(PIECE_BYTES // self.layout.sampled_bytes, fitting), 1)
        # From the replay's episode and step that would continue a run, to those that it has here.
        self._runs: dict[tuple[int, int], tuple[int, int]] = {}

    def catch_up(self) -> None:
        """What a checkpoint's fence holds back is left to a later call."""
        replay, ring = self._replay, self.ring
        while self.next_serial < replay.committed:
            with replay.lock, ring.lock:
                serials = np.arange(max(self.next_serial, replay.oldest), replay.committed)
                found = serials[replay.records[CORRECTED][replay.slots(serials)]]
                chosen, later = np.split(found, [self._max_rows])
                if len(chosen):
                    if self.fence.blocks(ring.oldest_after(len(chosen))):
                        return
                    self._append(replay.records[replay.slots(chosen)])
                self.next_serial = int(later[0]) if len(later) else replay.committed

    def _append(self, found: np.ndarray) -> None:
        ring = self.ring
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
        ring.take_over(self._replay, rows)
