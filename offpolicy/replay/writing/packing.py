"""Checks a caller's arrays and packs them into rows, before any lock is taken."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from collectors.support.tree import leaf_at, to_numpy
from offpolicy.replay.layout import CLOSED, EPISODE, STEP, Field, Layout

VALID_FLAG_PAIRS = {
    struct.unpack("Q", struct.pack("ff", done, truncated))[0]
    for done, truncated in ((0, 0), (1, 0), (1, 1))
}
BOOL = np.dtype(bool)


class PackedRows:
    """A reusable block of rows. Its views are made once, since that costs more than filling."""

    def __init__(self, layout: Layout, rows: np.ndarray) -> None:
        self.layout = layout
        self.rows = rows
        self.records = records = layout.records(rows)
        self.episodes, self.steps, self.closed = records[EPISODE], records[STEP], records[CLOSED]
        self.dones = records["dones"]
        self.offsets = np.arange(len(rows))
        self._columns = [(field, records[field.name]) for field in layout.transition_fields]
        self._flag_pairs = layout.flag_pairs(rows)
        self._floats = []
        for run in layout.float_runs(rows):
            verdicts = bytearray(run.size)  # searching bytes for a zero is far faster than all()
            self._floats.append((run, np.frombuffer(verdicts, bool).reshape(run.shape), verdicts))

    def fill(self, values: Mapping[str, Any]) -> None:
        """Write the groups that `values` has."""
        for field, column in self._columns:
            if field.group in values:
                value = values[field.group]
                if field.path or type(value) is not np.ndarray:
                    value = leaf_array(field, value, field.group)
                if value.shape != column.shape:
                    raise shape_error(field.name, value, column)
                if value.dtype is column.dtype or value.dtype is BOOL:
                    column[...] = value
                else:
                    column[...] = cast(field.name, value, column.dtype)

    def replace(self, group: str, mask: np.ndarray, values: Any, argument: str) -> None:
        """Give the masked rows other values. What the rest of `values` holds does not matter."""
        for field, column in self._columns:
            if field.group == group:
                name = field.name.replace(group, argument, 1)
                value = leaf_array(field, values, argument)
                if value.shape != column.shape:
                    raise shape_error(name, value, column)
                column[mask] = chosen = cast(name, value[mask], column.dtype)
                require_finite(name, chosen, np.flatnonzero(mask))

    def check(self) -> None:
        for run, out, verdicts in self._floats:
            np.isfinite(run, out)
            if 0 in verdicts:
                for field, column in self._columns:
                    require_finite(field.name, column, self.offsets)
        if not VALID_FLAG_PAIRS.issuperset(self._flag_pairs.tolist()):
            self._explain_flags()

    def _explain_flags(self) -> None:
        for name in ("dones", "truncated"):
            for row in np.flatnonzero(~np.isin(self.records[name], (0, 1))):
                raise ValueError(f"{name} is {self.records[name][row]} in row {row}; use 0 or 1")
        for row in np.flatnonzero(self.records["truncated"] > self.dones):
            raise ValueError(
                f"truncated is set without dones in row {row}. dones means terminated or "
                "truncated, so pass dones = terminated | truncated"
            )


def leaf_array(field: Field, values: Any, argument: str) -> np.ndarray:
    name = field.name.replace(field.group, argument, 1)
    if values is None:
        raise ValueError(f"{argument} is missing; this buffer stores {field.spec} for {name}")
    try:
        leaf = leaf_at(values, field.path)
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{argument} has no part {name}; give it the declared structure") from None
    try:
        return to_numpy(leaf)
    except ValueError as error:
        raise ValueError(f"{name} is not an array of one shape: {error}") from None


def cast(name: str, value: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may round, and overflow for the finite check to find. Nothing else may change."""
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{name} has the dtype {value.dtype}; pass numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = value.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, value):
        raise ValueError(f"{name} has {value.dtype} values that its dtype, {dtype}, cannot hold")
    return converted


def require_finite(name: str, values: np.ndarray, row_numbers: np.ndarray) -> None:
    for position in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"{name} is not finite as {values.dtype} in row {row_numbers[position[0]]}: "
            f"{values[tuple(position)]}. Nothing was written"
        )


def shape_error(name: str, value: np.ndarray, column: np.ndarray) -> ValueError:
    return ValueError(
        f"{name} has the shape {value.shape}, but {len(column)} rows need {column.shape}"
    )
