"""Commits rows through one handle, and numbers the episodes of that handle's envs.

An episode's id is the serial number of its first row. That makes it unique across writers, saves
and resumes with nothing to coordinate.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from collectors.support.tree import to_numpy
from offpolicy.replay.layout import CLOSED, EPISODE_DATA
from offpolicy.replay.ring import Ring
from offpolicy.replay.writing.packing import PackedRows

REUSED_BYTES = 1 << 24
REUSED_SIZES = 8
ID, NEXT_STEP, LAST_SERIAL = range(3)


class OpenEpisodes:
    """The episode that each env is writing, as a table sorted by env id.

    An env whose next step is 0 has none. Such entries go only when the table has doubled, since
    most of those envs come back at once. `tails` has one value of the given dtype for each entry.
    """

    def __init__(self, tail: DTypeLike = np.uint8) -> None:
        self._tail = np.zeros((), tail)
        self.clear()

    def clear(self) -> None:
        self._envs = np.zeros(1, np.int64)  # never empty, so that any place can be looked at
        self.table = np.zeros((1, 3), np.int64)
        self.tails = np.zeros(1, self._tail.dtype)
        self._sweep_at = 2

    def places(self, env_ids: np.ndarray) -> np.ndarray:
        """Of these ascending ids, which are entered if they are new."""
        places = self._envs.searchsorted(env_ids)
        if not np.count_nonzero(new := self._envs.take(places, mode="clip") != env_ids):
            return places
        self._envs = np.insert(self._envs, places[new], env_ids[new])
        self.table = np.insert(self.table, places[new], 0, axis=0)
        self.tails = np.insert(self.tails, places[new], self._tail)
        if len(self._envs) > self._sweep_at:
            kept = self.table[:, NEXT_STEP] > 0
            kept[self._envs.searchsorted(env_ids)] = True
            self._envs, self.table = self._envs[kept], self.table[kept]
            self.tails = self.tails[kept]
            self._sweep_at = 2 * len(self._envs)
        return self._envs.searchsorted(env_ids)

    def find(self, env_ids: np.ndarray | None) -> np.ndarray:
        """The places of those of the envs, or of all, that are inside an episode."""
        if env_ids is None:
            return np.flatnonzero(self.table[:, NEXT_STEP])
        places = self._envs.searchsorted(env_ids).clip(max=len(self._envs) - 1)
        return places[(self._envs[places] == env_ids) & (self.table[places, NEXT_STEP] > 0)]


class Writer:
    _has_short_path = True

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._spare: dict[int, PackedRows] = {}
        self._data_fields = [field.name for field in ring.layout.fields_of(EPISODE_DATA)]
        self.open_episodes = OpenEpisodes()

    def add(
        self,
        values: Mapping[str, Any],
        terminal_mask: Any,
        terminal_values: Mapping[str, Any],
        env_ids: Any,
    ) -> None:
        ring = self._ring
        try:
            count = len(values["rewards"])
        except TypeError:
            raise ValueError("rewards needs the shape [rows], even for one row") from None
        # Taken out while in use, so that each thread packs into a block of its own.
        packed = self._spare.pop(count, None) or self._new_block(count)
        packed.fill(values)
        if terminal_values:
            self._replace_terminal(packed, terminal_mask, terminal_values)
        packed.check()
        if env_ids is None:
            self._append_alone(packed)
        elif len(env_ids := _per_row("env_ids", env_ids, count, "iu")):
            packed.closed.fill(False)
            is_short = count == 1 and self._has_short_path and not self._data_fields
            append = self._append_step if is_short else self._append_steps
            with ring.lock:
                append(packed, env_ids.astype(np.int64, copy=False))
        if packed.rows.nbytes <= REUSED_BYTES and not self._data_fields:
            self._spare[count] = packed

    def current_episode(self, env_id: int) -> int | None:
        with self._ring.lock:
            places = self.open_episodes.find(_as_ids([env_id]))
            return int(self.open_episodes.table[places[0], ID]) if len(places) else None

    def end_episodes(self, env_ids: Iterable[int] | None) -> None:
        ring = self._ring
        with ring.lock:
            places = self.open_episodes.find(None if env_ids is None else _as_ids(env_ids))
            self.open_episodes.table[places, NEXT_STEP] = 0
            newest = self.open_episodes.table[places, LAST_SERIAL]
            ring.records[CLOSED][ring.slots(newest[newest >= ring.oldest])] = True

    def _new_block(self, count: int) -> PackedRows:
        ring = self._ring
        if count > ring.capacity:
            raise ValueError(
                f"{count} rows do not fit the capacity of {ring.capacity}; add fewer at a time"
            )
        if len(self._spare) >= REUSED_SIZES:
            self._spare.clear()
        layout = ring.layout.added
        return PackedRows(layout, np.zeros((count, layout.row_bytes), np.uint8))

    def _replace_terminal(self, packed: PackedRows, mask: Any, values: Mapping[str, Any]) -> None:
        if mask is None:
            raise ValueError("terminal_mask is missing; it says which rows take terminal_next_obs")
        mask = _per_row("terminal_mask", mask, len(packed.rows), "biuf")
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("terminal_mask must hold only flags, one for each row")
        if mask.any():
            for group, terminal in values.items():
                packed.replace(group, mask.astype(bool), terminal, f"terminal_{group}")

    def _append_alone(self, packed: PackedRows) -> None:
        """Each row as an episode of its own."""
        ring = self._ring
        packed.steps.fill(0)
        packed.closed.fill(True)
        with ring.lock:
            np.add(packed.offsets, ring.committed, packed.episodes)
            ring.append(packed.rows)

    def _append_step(self, packed: PackedRows, env_ids: np.ndarray) -> None:
        """What `_append_steps` does, for one row, in a fifth of the time."""
        (place,) = self.open_episodes.places(env_ids).tolist()
        table, serial = self.open_episodes.table, self._ring.committed
        episode, step, _ = table[place].tolist()
        packed.episodes[0] = episode = episode if step else serial
        packed.steps[0] = step
        self._ring.append(packed.rows)
        table[place] = episode, 0 if packed.dones[0] else step + 1, serial

    def _append_steps(self, packed: PackedRows, env_ids: np.ndarray) -> None:
        """The rows are sorted by env, and then fall into runs that each lie in one episode."""
        order, positions = env_ids.argsort(kind="stable"), packed.offsets
        env_ids, dones = env_ids[order], packed.dones[order] != 0
        serials = order + self._ring.committed
        edges = np.ones(len(order) + 1, bool)
        np.not_equal(env_ids[1:], env_ids[:-1], out=edges[1:-1])
        firsts, lasts = edges[:-1].nonzero()[0], edges[1:].nonzero()[0]  # of each env's rows
        edges[1:] |= dones
        run_starts = np.maximum.accumulate(positions * edges[:-1])

        places = self.open_episodes.places(env_ids[firsts])
        table = self.open_episodes.table
        before = np.zeros((len(order), 3), np.int64)  # what each run goes on from
        before[firsts] = table.take(places, axis=0)
        before = before.take(run_starts, axis=0)
        continued = before[:, NEXT_STEP] > 0
        packed.episodes[order] = episodes = np.where(continued, before[:, ID], serials[run_starts])
        packed.steps[order] = steps = before[:, NEXT_STEP] + positions - run_starts
        if self._data_fields:
            self._carry_episode_data(packed, order[continued], before[continued, LAST_SERIAL])
        self._store(packed, order, places.repeat(lasts + 1 - firsts))
        table[places] = np.array([episodes, (steps + 1) * ~dones, serials]).T[lasts]

    def _store(self, packed: PackedRows, order: np.ndarray, places: np.ndarray) -> None:
        """`order` sorts the rows by env, and `places` are then their entries in `open_episodes`."""
        self._ring.append(packed.rows)

    def _carry_episode_data(self, packed: PackedRows, rows: np.ndarray, newest: np.ndarray) -> None:
        """An episode's data lives in its newest row, and so lasts exactly as long as it does."""
        ring, held = self._ring, newest >= self._ring.oldest
        for name in self._data_fields:
            packed.records[name][rows[held]] = ring.records[name][ring.slots(newest[held])]


def _as_ids(env_ids: Any) -> np.ndarray:
    return to_numpy(env_ids if hasattr(env_ids, "shape") else list(env_ids)).astype(np.int64)


def _per_row(name: str, values: Any, count: int, kinds: str) -> np.ndarray:
    array = to_numpy(values)
    if array.shape != (count,) or (count and array.dtype.kind not in kinds):
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}, but needs one "
            f"{'flag' if 'b' in kinds else 'integer'} for each of the {count} rows"
        )
    return array
