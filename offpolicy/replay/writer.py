"""Commits rows through one handle, and numbers the episodes of that handle's envs.

An episode's id is the serial number of its first row. That makes it unique across writers, saves
and resumes with nothing to coordinate.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from collectors.support.tree import to_numpy
from offpolicy.replay.layout import CLOSED, EPISODE_DATA
from offpolicy.replay.packing import PackedRows
from offpolicy.replay.ring import Ring

REUSED_BYTES = 1 << 24
REUSED_SIZES = 8


class OpenEpisode(NamedTuple):
    id: int
    next_step: int
    last_serial: int


class Writer:
    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._spare: dict[int, PackedRows] = {}
        self._data_fields = [field.name for field in ring.layout.fields_of(EPISODE_DATA)]
        self.open_episodes: dict[int, OpenEpisode] = {}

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
            packed.steps.fill(0)
            packed.closed.fill(True)
            with ring.lock:
                np.add(packed.offsets, ring.committed, packed.episodes)
                ring.append(packed.rows)
        else:
            env_ids = _per_row("env_ids", env_ids, count, "iu").tolist()
            packed.closed.fill(False)
            with ring.lock:
                self._append_steps(packed, env_ids)
        if packed.rows.nbytes <= REUSED_BYTES and not self._data_fields:
            self._spare[count] = packed

    def end_episodes(self, env_ids: Iterable[int]) -> None:
        ring = self._ring
        with ring.lock:
            for env_id in list(env_ids):
                episode = self.open_episodes.pop(env_id, None)
                if episode and episode.last_serial >= ring.oldest:
                    ring.records[CLOSED][ring.slots(episode.last_serial)] = True

    def _new_block(self, count: int) -> PackedRows:
        ring = self._ring
        if count > ring.capacity:
            raise ValueError(
                f"{count} rows do not fit the capacity of {ring.capacity}; add fewer at a time"
            )
        if len(self._spare) >= REUSED_SIZES:
            self._spare.clear()
        return PackedRows(ring.layout, np.zeros((count, ring.layout.row_bytes), np.uint8))

    def _replace_terminal(self, packed: PackedRows, mask: Any, values: Mapping[str, Any]) -> None:
        if mask is None:
            raise ValueError("terminal_mask is missing; it says which rows take terminal_next_obs")
        mask = _per_row("terminal_mask", mask, len(packed.rows), "biuf")
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("terminal_mask must hold only flags, one for each row")
        if mask.any():
            for group, terminal in values.items():
                packed.replace(group, mask.astype(bool), terminal, f"terminal_{group}")

    def _append_steps(self, packed: PackedRows, env_ids: list[int]) -> None:
        before = self.open_episodes
        after: dict[int, tuple[int, int, int] | None] = {}
        episodes, steps = [], []
        rows = zip(env_ids, packed.dones.tolist(), strict=True)
        for serial, (env_id, done) in enumerate(rows, self._ring.committed):
            running = after[env_id] if env_id in after else before.get(env_id)
            episode, step, _ = running or (serial, 0, serial)
            episodes.append(episode)
            steps.append(step)
            after[env_id] = None if done else (episode, step + 1, serial)
        packed.episodes[:] = episodes
        packed.steps[:] = steps
        if self._data_fields:
            self._carry_episode_data(packed, [before[key] for key in after if key in before])
        self._ring.append(packed.rows)
        for env_id, running in after.items():
            if running:
                before[env_id] = OpenEpisode(*running)
            else:
                before.pop(env_id, None)

    def _carry_episode_data(self, packed: PackedRows, continued: list[OpenEpisode]) -> None:
        """An episode's data lives in its newest row, and so lasts exactly as long as it does."""
        ring = self._ring
        for episode in continued:
            if episode.last_serial >= ring.oldest:
                newest = ring.records[ring.slots(episode.last_serial)]
                for name in self._data_fields:
                    packed.records[name][packed.episodes == episode.id] = newest[name]


def _per_row(name: str, values: Any, count: int, kinds: str) -> np.ndarray:
    array = to_numpy(values)
    if array.shape != (count,) or (count and array.dtype.kind not in kinds):
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}, but needs one "
            f"{'flag' if 'b' in kinds else 'integer'} for each of the {count} rows"
        )
    return array
