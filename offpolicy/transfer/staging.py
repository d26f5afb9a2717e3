"""A few slots of pinned memory, each refilled only after its copy has ended."""

from collections import deque
from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor

from offpolicy.transfer.base import PackedBatch
from offpolicy.transfer.streams import Event, Streams

SLOTS = 2


class Staging:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._in_flight: deque[tuple[Tensor, Event]] = deque()

    def wait_for_slot(self) -> None:
        """After this, the next `send` does not wait for the device."""
        if len(self._in_flight) == SLOTS:
            self._in_flight[0][1].synchronize()

    def send(self, nbytes: int, fill: Callable[[np.ndarray], None]) -> Callable[[], Tensor]:
        """Fill a slot and start its copy. The function returned gives the bytes on the device."""
        self.wait_for_slot()
        slot = self._in_flight.popleft()[0] if len(self._in_flight) == SLOTS else None
        if slot is None or len(slot) < nbytes:
            slot = self._streams.staging(nbytes)
        fill(slot[:nbytes].numpy())
        uploaded, event = self._streams.upload(slot[:nbytes])
        self._in_flight.append((slot, event))

        def arrived() -> Tensor:
            self._streams.before_use(uploaded, event)
            return uploaded

        return arrived

    def send_columns(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Small named arrays, in one copy."""
        packed = PackedBatch(0, arrays)
        return packed.unpack(self.send(packed.nbytes, packed.pack)())
