"""From a draw to packed rows, and from packed rows to a batch of named tensors."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from collectors.support.tree import map_leaves, with_actions
from offpolicy.replay.history import FRAMES
from offpolicy.replay.layout import FRAME_ACTIONS, Field, HistoryLayout, Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw


def gather(ring: Ring, draw: Draw, out: np.ndarray | None = None) -> np.ndarray:
    """Copy the draw's rows out of the ring, whose lock must be held."""
    # Slots are always in range, and checking them would make `take` copy twice.
    rows = ring.rows.take(draw.slots, axis=0, out=out, mode="clip")
    if draw.outcome_slots is not None:
        ring.layout.outcomes(rows)[...] = ring.layout.outcomes(ring.rows)[draw.outcome_slots]
    return rows


def gather_referred(ring: Ring, draw: Draw) -> dict[str, np.ndarray]:
    """The further columns that `as_batch` needs."""
    referred = ring.referred_to(draw.slots, draw.outcome_slots).items()
    return {name: other.rows.take(slots, axis=0, mode="clip") for name, (other, slots) in referred}


def read(ring: Ring, draw: Draw) -> dict[str, Any]:
    """The draw's batch, on the host and in memory of its own. The ring's lock must be held."""
    columns = map_leaves(lazy_torch().from_numpy, draw.columns | gather_referred(ring, draw))
    return as_batch(ring.layout, gather(ring, draw), columns)


def as_batch(layout: Layout, rows: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors that view `rows`, an array or a tensor of bytes. `columns` replace or join them."""
    if isinstance(rows, np.ndarray):
        from_numpy, records = lazy_torch().from_numpy, layout.records(rows)
        tensors = {name: from_numpy(records[name]) for name in layout.transition_names}
    else:
        tensors = _views(layout.transition_fields, rows)
    if isinstance(layout, HistoryLayout):
        return _with_windows(layout, tensors, dict(columns))
    return _nested(layout, tensors, columns)


def _with_windows(
    layout: HistoryLayout, tensors: dict[str, Any], columns: dict[str, Any]
) -> dict[str, Any]:
    del tensors["obs"], tensors["next_obs"]
    windows = dict(zip(("", "next_"), columns.pop(FRAMES), strict=True))
    for prefix, frames in windows.items():
        tensors |= {prefix + name: x for name, x in _views(layout.frame.observed, frames).items()}
    batch = _nested(layout.added, tensors, columns)
    for prefix, frames in windows.items():
        for actions in _views(layout.frame.fields_of(FRAME_ACTIONS), frames).values():
            for side in layout.frame.sides:
                batch[prefix + side] = with_actions(batch[prefix + side], actions)
    return batch


def _views(fields: list[Field], rows: Any) -> dict[str, Any]:
    return {
        field.name: typed(
            rows[..., field.offset : field.offset + field.spec.nbytes],
            field.spec.dtype,
            (*rows.shape[:-1], *field.spec.shape),
        )
        for field in fields
    }


def _nested(layout: Layout, tensors: dict[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    if layout.transition_names == layout.transition_groups:  # nothing is nested
        tensors.update(columns)
        return tensors
    joining = {name: column for name, column in columns.items() if name not in tensors}
    return layout.nest({**tensors, **columns}, layout.transition_groups) | joining


@cache
def lazy_torch() -> Any:
    """Imported on first use, so that a process which only adds never loads it."""
    return import_module("torch")


def typed(raw: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    """View a tensor of bytes as values."""
    if 0 in shape:  # its strides may be anything
        return raw.new_empty(shape, dtype=torch_dtype(dtype))
    return raw.view(torch_dtype(dtype)).view(shape)


@cache
def torch_dtype(dtype: np.dtype) -> Any:
    return lazy_torch().from_numpy(np.empty(0, dtype)).dtype
