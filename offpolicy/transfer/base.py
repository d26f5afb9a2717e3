"""The interface of a backend, and the packing that lets a batch travel in one copy."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from learners.interface import Batch
from offpolicy.replay.batches import FRAMES, as_batch, gather, gather_frames, typed
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw

ALIGNMENT = 64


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
    """A draw's rows and any frames, gathered on the host, with its columns."""

    def __init__(self, ring: Ring, draw: Draw) -> None:
        self._ring, self._draw, layout = ring, draw, ring.layout
        self._shape = (*draw.slots.shape, layout.row_bytes)
        self._row_bytes = draw.slots.size * layout.row_bytes
        self._frame_span = slice(self._row_bytes, draw.slots.size * layout.sampled_bytes)
        self._frame_shape = (2, *draw.slots.shape, layout.history or 0, -1)
        super().__init__(self._frame_span.stop, draw.columns)

    def pack(self, raw: np.ndarray) -> None:
        gather(self._ring, self._draw, raw[: self._row_bytes].reshape(self._shape))
        if self._ring.layout.history:
            gather_frames(self._ring, self._draw, raw[self._frame_span].reshape(self._frame_shape))
        super().pack(raw)

    def batch(self, raw: Tensor) -> dict[str, Any]:
        rows, columns = raw[: self._row_bytes].view(self._shape), self.unpack(raw)
        if self._ring.layout.history:
            columns[FRAMES] = raw[self._frame_span].view(self._frame_shape)
        return as_batch(self._ring.layout, rows, columns)
