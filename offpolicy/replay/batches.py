"""From a draw to packed rows, and from packed rows to a batch of named tensors."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampler import Draw


def gather(ring: Ring, draw: Draw, out: np.ndarray | None = None) -> np.ndarray:
    """Copy the draw's rows out of the ring, whose lock must be held."""
    # Slots are always in range, and checking them would make `take` copy twice.
    rows = ring.rows.take(draw.slots, axis=0, out=out, mode="clip")
    if draw.outcome_slots is not None:
        ring.layout.outcomes(rows)[...] = ring.layout.outcomes(ring.rows)[draw.outcome_slots]
    return rows


def as_batch(layout: Layout, rows: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors that view `rows`, an array or a tensor of bytes. `columns` replace or join them."""
    if isinstance(rows, np.ndarray):
        from_numpy, records = lazy_torch().from_numpy, layout.records(rows)
        tensors = {name: from_numpy(records[name]) for name in layout.transition_names}
    else:
        tensors = {
            field.name: typed(
                rows[..., field.offset : field.offset + field.spec.nbytes],
                field.spec.dtype,
                (*rows.shape[:-1], *field.spec.shape),
            )
            for field in layout.transition_fields
        }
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
    return raw.view(torch_dtype(dtype)).view(shape)


@cache
def torch_dtype(dtype: np.dtype) -> Any:
    return lazy_torch().from_numpy(np.empty(0, dtype)).dtype
