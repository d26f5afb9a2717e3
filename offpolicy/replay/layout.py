"""Where each field lies in a row's bytes. No other module computes an offset.

A row has three sections, and each field is aligned to its dtype:

    bookkeeping   episode id, step number, `closed`, the episode's declared data
    start         obs, critic, actions, rewards, declared per-step fields
    outcome       next_obs, next_critic, dones, truncated

An n-step transition is one row's start with a later row's outcome, so the outcome is contiguous.
The writer fills a row before it is committed. Afterwards only `closed` and the episode's data
change, and those are always read from the ring itself, never from an index or a mirror.

With history, a row's `obs` and `next_obs` are the serial numbers of *frames*, in a second ring. A
frame holds one observation, the critic's included, and the serial of the frame before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from collectors.support.tree import (
    ArraySpec,
    Path,
    Structure,
    dotted,
    from_plain,
    leaves,
    spec,
    structure_of,
    to_plain,
)

EPISODE, STEP, CLOSED, EPISODE_DATA = "episode_ids", "steps", "closed", "episode_data"
OBSERVED = {"obs", "next_obs", "critic", "next_critic"}
RESERVED = OBSERVED | {"actions", "rewards", "dones", "truncated"}
RESERVED |= {EPISODE, STEP, CLOSED, EPISODE_DATA, "serials", "discounts", "weights"}
PREVIOUS, FRAME_ACTIONS = "previous", "actions"
ROW_ALIGNMENT = 8


@dataclass(frozen=True)
class Field:
    """One array in a row: a whole group such as `actions`, or one leaf of a nested group."""

    name: str
    group: str
    path: Path
    spec: ArraySpec
    offset: int


class Record:
    """Named arrays, packed into a run of bytes."""

    def __init__(self) -> None:
        self.groups: dict[str, Structure] = {}
        self.fields: dict[str, Field] = {}
        self.row_bytes = 0

    def _finish(self) -> None:
        self.row_bytes += -self.row_bytes % ROW_ALIGNMENT
        self.dtype = np.dtype(
            {
                "names": list(self.fields),
                "formats": [(field.spec.dtype, field.spec.shape) for field in self.fields.values()],
                "offsets": [field.offset for field in self.fields.values()],
                "itemsize": self.row_bytes,
            }
        )

    def _append_section(self, groups: Mapping[str, Any]) -> None:
        groups = {name: tree for name, tree in groups.items() if tree is not None}
        self.groups |= groups
        # Widest dtype first, which leaves the least padding.
        for path, array in sorted(leaves(groups), key=lambda leaf: -leaf[1].dtype.itemsize):
            name = dotted(*path)
            if name in self.fields:
                raise ValueError(f"two fields are both called {name}; rename the key with the dot")
            offset = self.row_bytes + -self.row_bytes % array.dtype.itemsize
            self.fields[name] = Field(name, str(path[0]), path[1:], array, offset)
            self.row_bytes = offset + array.nbytes

    def fields_of(self, *groups: str) -> list[Field]:
        """The groups' fields, in the order of their declaration."""
        chosen = {name: self.groups[name] for name in groups if name in self.groups}
        return [self.fields[dotted(*path)] for path, _ in leaves(chosen)]

    def records(self, rows: np.ndarray) -> np.ndarray:
        """View bytes [..., row_bytes] as records [...], whose fields are read by name."""
        return rows.view(self.dtype)[..., 0]

    def nest(self, columns: Mapping[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
        """Arrange arrays, given by field name, as the groups were declared."""
        return {name: _nested(self.groups[name], name, columns) for name in groups}


def _nested(tree: Structure, name: str, columns: Mapping[str, Any]) -> Any:
    """As a closure it would be a cycle, which keeps the arrays until the next collection."""
    if isinstance(tree, ArraySpec):
        return columns[name]
    if isinstance(tree, dict):
        return {key: _nested(part, f"{name}.{key}", columns) for key, part in tree.items()}
    return tuple(_nested(part, f"{name}.{index}", columns) for index, part in enumerate(tree))


class Layout(Record):
    history: int | None = None
    most_per_row = 1  # the capacity that adding one row can take
    extra_per_episode = 0  # and what a whole episode takes beyond its rows
    version = 1  # of a saved or live buffer with such rows

    def __init__(
        self,
        obs: Any,
        actions: Any,
        critic: Any = None,
        fields: Mapping[str, Any] | None = None,
        episode_fields: Mapping[str, Any] | None = None,
    ) -> None:
        declared = {"obs": structure_of(obs, "obs"), "actions": structure_of(actions, "actions")}
        optional = {"critic": critic, "fields": fields, "episode_fields": episode_fields}
        for name, value in optional.items():
            if value not in (None, 0, {}):
                declared[name] = structure_of(value, name)
        self._declared = declared
        extra = declared.get("fields", {})
        if not isinstance(extra, dict) or not isinstance(declared.get("episode_fields", {}), dict):
            raise ValueError("fields and episode_fields must map names to (shape, dtype) pairs")
        if taken := RESERVED & extra.keys():
            raise ValueError(f"the field names {sorted(taken)} are the buffer's own; choose others")
        self.extra_groups = tuple(extra)

        scalar, critic = spec(()), declared.get("critic")
        super().__init__()
        self._append_section(
            {EPISODE: spec((), np.int64), STEP: spec((), np.uint32), CLOSED: spec((), bool)}
            | {EPISODE_DATA: declared.get("episode_fields")}
        )
        bookkeeping = set(self.groups)
        self._append_section(
            {"obs": declared["obs"], "critic": critic, "actions": declared["actions"]}
            | {"rewards": scalar, **extra}
        )
        outcome_start = self.row_bytes
        self._append_section(
            {"next_obs": declared["obs"], "next_critic": critic, "dones": scalar}
            | {"truncated": scalar}
        )
        self.outcome = slice(outcome_start, self.row_bytes)
        self._finish()

        self.transition_groups = tuple(name for name in self.groups if name not in bookkeeping)
        self.transition_fields = self.fields_of(*self.transition_groups)
        self.transition_names = tuple(field.name for field in self.transition_fields)
        self._outcome_dtype = np.dtype(f"V{self.outcome.stop - outcome_start}")

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """Each row's outcome as one opaque value, which NumPy copies far faster than its bytes."""
        return rows[..., self.outcome].view(self._outcome_dtype)[..., 0]

    def float_runs(self, rows: np.ndarray) -> list[np.ndarray]:
        """Views that cover the floats of transitions, with neighbours of one dtype merged."""
        runs: list[tuple[int, int, np.dtype]] = []
        for field in sorted(self.transition_fields, key=lambda field: field.offset):
            start, dtype = field.offset, field.spec.dtype
            if dtype.kind == "f":
                if runs and runs[-1][1:] == (start, dtype):
                    start = runs.pop()[0]
                runs.append((start, field.offset + field.spec.nbytes, dtype))
        return [rows[:, start:end].view(dtype) for start, end, dtype in runs]

    def flag_pairs(self, rows: np.ndarray) -> np.ndarray:
        """Each row's `dones` and `truncated`, which are neighbours, as one integer."""
        start = self.fields["dones"].offset
        return rows[:, start : start + 8].view(np.uint64)[:, 0]

    @property
    def added(self) -> "Layout":
        """That of a transition as `add` takes it."""
        return self

    @property
    def stored_bytes(self) -> int:
        """For each unit of capacity."""
        return self.row_bytes

    @property
    def sampled_bytes(self) -> int:
        """For each row of a batch."""
        return self.row_bytes

    def require_observations_in_rows(self, remedy: str) -> None:
        pass

    def to_plain(self) -> dict[str, Any]:
        return {name: to_plain(tree) for name, tree in self._declared.items()}

    @staticmethod
    def from_plain(plain: Mapping[str, Any]) -> "Layout":
        if "history" in plain:
            return HistoryLayout(Layout.from_plain(plain["added"]), *plain["history"])
        declared: dict[str, Any] = {name: from_plain(tree) for name, tree in plain.items()}
        return Layout(**declared)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout.from_plain, (self.to_plain(),)


class FrameLayout(Record):
    """With `actions`, a frame also holds the action that led to it, or zeros at a reset."""

    def __init__(self, added: Layout, actions: bool) -> None:
        super().__init__()
        self.sides = tuple(side for side in ("obs", "critic") if side in added.groups)
        self._append_section(
            {
                PREVIOUS: spec((), np.int64),
                FRAME_ACTIONS: added.groups["actions"] if actions else None,
            }
            | {side: added.groups[side] for side in self.sides}
        )
        self._finish()
        self.observed = self.fields_of(*self.sides)


class HistoryLayout(Layout):
    history: int
    extra_per_episode = 1
    version = 2

    def __init__(self, added: Layout, history: int, actions: bool = False) -> None:
        declared: dict[str, Any] = added._declared | {"obs": spec((), np.int64), "critic": None}
        super().__init__(**declared)
        self._added, self.history, self.has_actions = added, history, actions
        self.frame, self.most_per_row = FrameLayout(added, actions), history + 1

    @property
    def added(self) -> Layout:
        return self._added

    @property
    def stored_bytes(self) -> int:
        return self.row_bytes + self.frame.row_bytes + 8  # and the frame's last use

    @property
    def sampled_bytes(self) -> int:
        return self.row_bytes + 2 * self.history * self.frame.row_bytes

    def require_observations_in_rows(self, remedy: str) -> None:
        raise ValueError(f"with history, several rows share each observation, so {remedy}")

    def to_plain(self) -> dict[str, Any]:
        return {"added": self.added.to_plain(), "history": [self.history, self.has_actions]}
