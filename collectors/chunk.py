"""A few vector steps, and how they become rows for the replay's `add`."""

from typing import Any, NamedTuple

import numpy as np

from collectors.envs.adapter import Transitions
from collectors.envs.last_rows import NO_ENVS
from collectors.envs.observations import Views
from collectors.support.tree import leaves, map_leaves

# `add` passes over its rows three times, so a piece should stay in the processor's cache.
PIECE_BYTES = 1 << 21
MIN_PIECE_ROWS = 64


class Piece(NamedTuple):
    columns: dict[str, Any]  # the whole chunk's
    selection: slice | np.ndarray
    size: int
    cut: np.ndarray  # the envs whose episodes are to be closed, once these rows are stored

    def rows(self) -> dict[str, Any]:
        return map_leaves(lambda column: column[self.selection], self.columns)


class Chunk:
    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._steps: list[dict[str, Any]] = []
        self._masks: dict[int, np.ndarray] = {}  # by step, where not all rows are valid
        self._cut = NO_ENVS

    @property
    def is_closed(self) -> bool:
        """An episode that has lost its last row must be closed before its env's next row."""
        return len(self._cut) > 0

    def append(self, views: Views, step: Transitions) -> None:
        if step.valid is not None:
            self._masks[len(self._steps)] = step.valid
        if step.endings:
            self._cut = step.endings.lost
        following = {f"next_{name}": view for name, view in step.next_views.items()}
        self._steps.append(
            {
                **views,
                **following,
                "actions": step.actions,
                "rewards": step.rewards,
                "dones": step.terminated,
                "truncated": step.truncated,
            }
        )
        if step.fields:
            self._steps[-1]["fields"] = step.fields

    def pieces(self) -> list[Piece]:
        """The rows are in the order of their envs. There is always at least one piece."""
        steps = len(self._steps)
        columns = self._steps[0] if steps == 1 else map_leaves(_by_env, *self._steps)
        columns["dones"] = columns["dones"] | columns["truncated"]
        columns["env_ids"] = np.arange(self._num_envs).repeat(steps)
        count, kept = self._num_envs * steps, None
        row_bytes = sum(column.nbytes for _, column in leaves(columns)) // count
        if self._masks:
            valid = np.ones((self._num_envs, steps), bool)
            for step, mask in self._masks.items():
                valid[:, step] = mask
            count = len(kept := np.flatnonzero(valid))
        size, pieces = max(PIECE_BYTES // row_bytes, MIN_PIECE_ROWS), []
        for start in range(0, max(count, 1), size):
            end = min(start + size, count)
            selection = slice(start, end) if kept is None else kept[start:end]
            pieces.append(
                Piece(columns, selection, end - start, self._cut if end == count else NO_ENVS)
            )
        return pieces


def _by_env(*steps: np.ndarray) -> np.ndarray:
    return np.stack(steps, axis=1).reshape(-1, *steps[0].shape[1:])
