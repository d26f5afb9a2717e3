"""Rows by position, and rows as flat vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from collectors.support.tree import map_leaves, to_numpy
from offpolicy.replay.layout import OBSERVED, Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.writing.packing import PackedRows


def serials_at(ring: Ring, index: Any) -> np.ndarray:
    """Read an integer, a slice, an index array or a mask. Position 0 is the oldest row held."""
    held = len(ring)
    if isinstance(index, slice):
        return ring.oldest + np.arange(*index.indices(held))
    positions = to_numpy(index)
    if positions.dtype == bool:
        if positions.shape != (held,):
            raise IndexError(f"the mask has the shape {positions.shape}, but {held} rows are held")
        return ring.oldest + np.flatnonzero(positions)
    if positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise IndexError(f"rows are chosen by an integer, a slice, a list or a mask, not {index!r}")
    for outside in positions[(positions >= held) | (positions < -held)][:1]:
        raise IndexError(f"index {outside} is out of range: {held} rows are held")
    positions = positions.astype(np.int64)
    return np.asarray(ring.oldest + np.where(positions < 0, positions + held, positions))


def overwrite(ring: Ring, serials: np.ndarray, values: Any) -> None:
    """Change the named groups, or from flat vectors all of them. Nothing changes on an error."""
    layout = ring.layout
    if not (isinstance(values, Mapping) and OBSERVED.isdisjoint(values)):
        layout.require_observations_in_rows(
            "none can be overwritten. Give a mapping with only the other fields, such as rewards"
        )
    if not isinstance(values, Mapping):
        values = unflatten(layout, to_numpy(values), serials.shape)
    # What reading adds is passed over, so that a batch can be changed and written back.
    read_only = {"serials", *layout.groups} - {*layout.transition_groups}
    if unknown := values.keys() - read_only - {*layout.transition_groups}:
        raise KeyError(f"no field {sorted(unknown)}; there are {list(layout.transition_groups)}")
    values = {name: value for name, value in values.items() if name not in read_only}
    if serials.ndim == 0:
        values = map_leaves(lambda value: to_numpy(value)[None], values)
    slots = ring.slots(serials.reshape(-1))
    packed = PackedRows(layout, ring.rows[slots])
    packed.fill(values)
    packed.check()
    ring.overwrite(slots, packed.rows)


def flat_columns(layout: Layout) -> dict[str, slice]:
    layout.require_observations_in_rows("it has no flat vectors; read its rows by index")
    groups = ("obs", "next_obs", "actions", "rewards", "dones", "truncated", "critic")
    columns, start = {}, 0
    for field in layout.fields_of(*groups, "next_critic", *layout.extra_groups):
        columns[field.name] = slice(start, start + field.spec.size)
        start += field.spec.size
    return columns


def flatten(layout: Layout, rows: np.ndarray) -> np.ndarray:
    records = layout.records(rows)
    columns = [
        records[name].reshape(*records.shape, span.stop - span.start)
        for name, span in flat_columns(layout).items()
    ]
    return np.concatenate(columns, axis=-1)  # float32, or float64 if a field needs it


def unflatten(layout: Layout, vectors: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
    spans = flat_columns(layout)
    wanted = (*shape, max(span.stop for span in spans.values()))
    if vectors.shape != wanted:
        raise ValueError(f"the flat vectors have the shape {vectors.shape}, but need {wanted}")
    columns = {
        name: vectors[..., span].reshape((*shape, *layout.fields[name].spec.shape))
        for name, span in spans.items()
    }
    return layout.nest(columns, layout.transition_groups)
