"""From a draw to packed rows, and from packed rows to a batch of named tensors."""

from collections.abc import Mapping
from functools import cache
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
        outcome = ring.layout.outcome
        rows[..., outcome] = ring.rows[draw.outcome_slots, outcome]
    return rows


def as_batch(layout: Layout, rows: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors that view `rows`, an array or a tensor of bytes. `columns` replace or join them."""
    if isinstance(rows, np.ndarray):
        from torch import from_numpy

        records = layout.records(rows)
        tensors = {
            field.name: from_numpy(records[field.name]) for field in layout.transition_fields
        }
    else:
        tensors = {
            field.name: typed(
                rows[..., field.offset : field.offset + field.spec.nbytes],
                field.spec.dtype,
                (*rows.shape[:-1], *field.spec.shape),
            )
            for field in layout.transition_fields
        }
    joined: dict[str, Any] = {}
    for name, column in columns.items():
        (tensors if name in tensors else joined)[name] = column
    return layout.nest(tensors, layout.transition_groups) | joined


def typed(raw: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    """View a tensor of bytes as values."""
    return raw.view(torch_dtype(dtype)).view(shape)


@cache
def torch_dtype(dtype: np.dtype) -> Any:
    import torch

    return torch.from_numpy(np.empty(0, dtype)).dtype
