"""Copies the replay's steps that are worth imitating into rings of their own.

Only the learner writes those rings, so collectors and their transports need not know of them. Steps
that were copied in a row form an episode there, at whose end n-step returns bootstrap.
"""

from pathlib import Path
from typing import ClassVar

import numpy as np

from collectors.envs.corrections import CORRECTED
from offpolicy.console import warn
from offpolicy.replay.layout import CLOSED, EPISODE, STEP
from offpolicy.training.stores.store import Store

PIECE_BYTES = 1 << 22


class Kept(Store):
    name: ClassVar[str]  # of what it holds. `demos.max_NAME` is its capacity
    file: str
    is_observed = False  # they are rows of the replay too, and count once

    def chosen(self, serials: np.ndarray) -> np.ndarray:
        """The replay's rows to copy, now that it has got these. Its lock is held."""
        raise NotImplementedError

    def open(self, checkpoint: Path | None) -> None:
        capacity = getattr(self.config.demos, key := f"max_{self.name}")
        if not (checkpoint and (path := checkpoint / self.file).exists()):
            if checkpoint:
                warn(f"{path} is missing, so the run goes on without its earlier {self.name}")
            self._begin_empty(capacity)
            return
        with self._opened(path) as saved:
            self._hold(saved.copied(capacity, None))
            if (held := len(self.ring)) < saved.count:
                warn(f"demos.{key} keeps the newest {held:,} of {saved.count:,} steps")
            saved.restore_priorities(self.ring, self.sampler)

    def follow(self, replay: Store) -> None:
        self._replay, self._next_serial = replay, replay.ring.committed
        self._waiting = np.zeros(0, np.int64)
        fitting = self.ring.capacity // (2 * self.layout.most_per_row)
        self._max_rows = max(min(PIECE_BYTES // self.layout.sampled_bytes, fitting), 1)
        # From the replay's episode and step that would continue a run, to those that it has here.
        self._runs: dict[tuple[int, int], tuple[int, int]] = {}

    def catch_up(self) -> None:
        """What a checkpoint's fence holds back is left to a later call."""
        replay, ring = self._replay.ring, self.ring
        while len(self._waiting) or self._next_serial < replay.committed:
            with replay.lock, ring.lock:
                new = np.arange(max(self._next_serial, replay.oldest), replay.committed)
                waiting = np.append(self._waiting[self._waiting >= replay.oldest], self.chosen(new))
                self._waiting, self._next_serial = waiting, replay.committed
                if len(piece := waiting[: self._max_rows]):
                    if self.fence.blocks(ring.oldest_after(len(piece))):
                        return
                    self._append(replay.records[replay.slots(piece)])
                    self._waiting = waiting[len(piece) :]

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
        ring.take_over(self._replay.ring, rows)


class Corrections(Kept):
    name, file, stream = "corrections", "corrections.npz", (2,)

    def chosen(self, serials: np.ndarray) -> np.ndarray:
        replay = self._replay.ring
        return serials[replay.records[CORRECTED][replay.slots(serials)]]


class Successes(Kept):
    """Whole episodes whose last step is paid more than `bar`, and whose first is not."""

    name, file, stream = "successes", "successes.npz", (3,)
    bar = 0.0

    def learn_bar(self, demos: Store) -> None:
        """Halfway from a demonstration's first reward to its last, if that is the higher."""
        with demos.ring.lock:
            rows, episodes = demos.ring.records[: len(demos.ring)], demos.sampler.episodes()
            last = np.median(rows["rewards"][episodes.last_serials(episodes.ids())])
            first = np.median(rows["rewards"][rows[STEP] == 0])
        self.bar = float(first + last) / 2 if last > first else np.inf

    def chosen(self, serials: np.ndarray) -> np.ndarray:
        replay = self._replay.ring
        rows, slots = replay.records, replay.slots(serials)
        ends = slots[(rows["dones"][slots] != 0) & (rows["rewards"][slots] > self.bar)]
        found = (self._replay.sampler.episodes().serials_of(one) for one in rows[EPISODE][ends])
        earned = (one for one in found if rows["rewards"][replay.slots(one[0])] <= self.bar)
        return np.concatenate([serials[:0], *earned])
