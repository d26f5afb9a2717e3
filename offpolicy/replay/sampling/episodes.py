"""Finds the rows that follow a row in its episode, however the envs were interleaved.

The index belongs to the process that reads. Each *run* (an episode, or a piece of one if the user
has overwritten `dones` inside it) has a block in `_serials` that lists its rows in step order. A
block that fills up moves to the end with twice the room, and when the end is reached the index is
built anew from the rows held. Dropped rows need no work, since all that follows a held row is held.
"""

import numpy as np

from offpolicy.replay.layout import EPISODE
from offpolicy.replay.ring import Ring

RUN, RANK = range(2)
START, LENGTH, ROOM, ENDED = range(4)


class EpisodeIndex:
    """Call `refresh`, then ask, all under one hold of the ring's lock."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        # Pages that are never reached cost no memory.
        self._serials = np.empty(3 * ring.capacity, np.int64)
        self._places = np.empty((ring.capacity, 2), np.int64)  # by slot: RUN and RANK
        self._ids = np.empty(2 * ring.capacity, np.int64)  # by run, in rising order
        self._runs = np.empty((2 * ring.capacity, 4), np.int64)
        self._run_count = self._used = self._seen = 0
        self._edits = -1

    def refresh(self) -> "EpisodeIndex":
        ring = self._ring
        current = self._edits == ring.edits and self._seen >= ring.oldest
        self._edits = -1  # if we are interrupted here, the next call starts anew
        if not (current and self._extend(self._seen, ring.committed)):
            self._run_count = self._used = 0
            self._extend(ring.oldest, ring.committed)
        self._seen, self._edits = ring.committed, ring.edits
        return self

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position, for `serials_at`, and how many rows follow it in its episode."""
        places = self._places.take(slots, axis=0)
        runs = self._runs.take(places[:, RUN], axis=0)
        return runs[:, START] + places[:, RANK], runs[:, LENGTH] - 1 - places[:, RANK]

    def serials_at(self, positions: np.ndarray) -> np.ndarray:
        """A position plus k is the row k steps later."""
        return self._serials.take(positions)

    def ids(self) -> np.ndarray:
        count = self._run_count
        return np.unique(self._ids[:count][self._last(slice(count)) >= self._ring.oldest])

    def last_serials(self, episode_ids: np.ndarray) -> np.ndarray:
        return self._last(self._ids[: self._run_count].searchsorted(episode_ids, "right") - 1)

    def serials_of(self, episode_id: int) -> np.ndarray:
        ids = self._ids[: self._run_count]
        runs = self._runs[ids.searchsorted(episode_id) : ids.searchsorted(episode_id, "right")]
        serials = self._serials[_ranges(runs[:, START], runs[:, LENGTH])]
        serials = serials[serials >= self._ring.oldest]
        if not len(serials):
            raise KeyError(
                f"episode {episode_id} is gone or never existed; episode_ids() lists those held"
            )
        return serials

    def _last(self, runs: np.ndarray | slice) -> np.ndarray:
        return self._serials[self._runs[runs, START] + self._runs[runs, LENGTH] - 1]

    def _extend(self, first: int, end: int) -> bool:
        """Index these serials. False if that needs a fresh start, with nothing changed."""
        if first == end:
            return True
        ring, count = self._ring, self._run_count
        serials = np.arange(first, end)
        ids = ring.records[EPISODE][ring.slots(serials)]
        by_episode = ids.argsort(kind="stable")
        serials, ids = serials[by_episode], ids[by_episode]
        slots = ring.slots(serials)
        dones = ring.records["dones"][slots] != 0
        tails = np.flatnonzero(np.append((ids[1:] != ids[:-1]) | dones[:-1], True))
        ids, added, ended = ids[tails], np.diff(tails, prepend=-1), dones[tails]

        known = int(ids.searchsorted(self._ids[count - 1], "right")) if count else 0
        continued = self._ids[:count].searchsorted(ids[:known], "right") - 1
        # An episode may go on although the index was built when none of its rows were held.
        unknown = (continued < 0) | (self._ids[continued] != ids[:known])
        if unknown.any() or self._runs[continued, ENDED].any():
            return False
        numbers = np.append(continued, np.arange(count, count + len(ids) - known))
        runs = np.zeros((len(ids), 4), np.int64)
        runs[:known] = self._runs[continued]
        ranks = runs[:, LENGTH].copy()
        runs[:, LENGTH] += added
        runs[:, ENDED] = ended

        moving = np.flatnonzero(runs[:, LENGTH] > runs[:, ROOM])
        rooms = runs[moving, LENGTH] * np.where(ended[moving], 1, 2)
        if self._used + rooms.sum() > len(self._serials) or numbers[-1] >= len(self._ids):
            return False
        starts = self._used + rooms.cumsum() - rooms
        listed = self._serials[_ranges(runs[moving, START], ranks[moving])]
        self._serials[_ranges(starts, ranks[moving])] = listed
        runs[moving, START], runs[moving, ROOM] = starts, rooms

        self._serials[_ranges(runs[:, START] + ranks, added)] = serials
        self._places[slots, RUN] = numbers.repeat(added)
        self._places[slots, RANK] = _ranges(ranks, added)
        self._ids[numbers], self._runs[numbers] = ids, runs
        self._used += int(rooms.sum())
        self._run_count += len(ids) - known
        return True


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """arange(start, start + length) for each pair, end to end."""
    return (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())
