"""A saved buffer as one recording. Its envs' rows interleave, so they are put in order first."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from offpolicy.datasets.arrays import Array
from offpolicy.datasets.interface import Needs, SourceError
from offpolicy.datasets.recording import Place, Recording
from offpolicy.replay.files import SavedBuffer
from offpolicy.replay.layout import CLOSED, EPISODE, STEP


class _Column:
    def __init__(self, read: Callable[[int, int], np.ndarray], name: str, count: int) -> None:
        self._read, self._name = read, name
        none = read(0, 0)[name]
        self.shape, self.dtype = (count, *none.shape[1:]), none.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._read(*rows.indices(self.shape[0])[:2])[self._name]


def saved_recording(saved: SavedBuffer, needs: Needs) -> Recording:
    ours = {field: part.shape for field, part in needs.parts.items()}
    ours["actions"] = needs.spaces.stored_action.shape
    fields = saved.layout.added.fields_of("obs", "critic", "actions")
    theirs = {field.name: field.spec.shape for field in fields}
    if any(theirs.get(name) != shape for name, shape in ours.items()):
        raise SourceError(f"the spaces differ: it holds {theirs}, but the env needs {ours}")

    ring = saved.mapped()
    order = ring.records[EPISODE].argsort(kind="stable")

    @lru_cache(1)  # each column asks for the same rows
    def read(first: int, end: int) -> np.ndarray:
        return ring.as_added(order[first:end])

    names = [*ours, *(f"next_{field}" for field in needs.parts)]
    columns: dict[str, Array] = {name: _Column(read, name, len(order)) for name in names}
    episodes, steps, closed, rewards, dones, truncated = (
        ring.records[name][order]
        for name in (EPISODE, STEP, CLOSED, "rewards", "dones", "truncated")
    )
    return Recording(
        columns,
        {name: name for name in names},
        rewards,
        flagged=dones > truncated,
        timed_out=truncated != 0,
        closed=closed | (dones != 0) | (np.diff(episodes, append=-1) != 0),
        place=Place(ids=episodes),
        lost_start=~np.isin(episodes, episodes[steps == 0]),
    )
