"""The interface of a backend, and the packing that lets a batch travel in one copy."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from learners.interface import Batch
from offpolicy.replay.batches import as_batch, gather, typed
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw

ALIGNMENT = 64
ROWS = ".rows"  # no field's name starts with a dot


class Transfer(Protocol):
    def prepare(self) -> None:
        """Wait for the device and do any long copy now, before the ring's lock is taken."""

    def start(self, draw: Draw) -> Callable[[], Batch]:
        """Take what is needed from the ring, under the hold of its lock that made the draw.

        The function returned gives the batch, and needs no lock. The batch must be read before the
        next `prepare`.
        """


class PackedBatch:
    """Room for some rows, followed by small named arrays, in one run of bytes."""

    def __init__(self, row_bytes: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._spans = {}
        self.nbytes = row_bytes
        for name, array in arrays.items():
            start = self.nbytes + -self.nbytes % ALIGNMENT
            self.nbytes = start + array.nbytes
            self._spans[name] = slice(start, self.nbytes)

    def pack(self, raw: np.ndarray) -> None:
        for name, array in self._arrays.items():
            raw[self._spans[name]].view(array.dtype)[:] = array.reshape(-1)

    def unpack(self, raw: Tensor) -> dict[str, Tensor]:
        return {
            name: typed(raw[self._spans[name]], array.dtype, array.shape)
            for name, array in self._arrays.items()
        }


class PackedRowBatch(PackedBatch):
    """A draw's rows and what they refer to, gathered on the host, with its columns."""

    def __init__(self, ring: Ring, draw: Draw) -> None:
        self._ring, self._draw = ring, draw
        self._referred = ring.referred_to(draw.slots, draw.outcome_slots)
        self._places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        end = 0
        for name, (one, slots) in {ROWS: (ring, draw.slots), **self._referred}.items():
            span = slice(end, end := end + slots.size * one.layout.row_bytes)
            self._places[name] = span, (*slots.shape, one.layout.row_bytes)
        super().__init__(end, draw.columns)

    def pack(self, raw: np.ndarray) -> None:
        places = self._views(raw)
        gather(self._ring, self._draw, places[ROWS])
        for name, (other, slots) in self._referred.items():
            other.rows.take(slots, axis=0, out=places[name], mode="clip")
        super().pack(raw)

    def batch(self, raw: Tensor) -> dict[str, Any]:
        columns = self.unpack(raw) | self._views(raw)
        return as_batch(self._ring.layout, columns.pop(ROWS), columns)

    def _views(self, raw: Any) -> dict[str, Any]:
        return {name: raw[span].reshape(shape) for name, (span, shape) in self._places.items()}
