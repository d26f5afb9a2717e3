"""A few slots of pinned memory, each refilled only after its copy has ended."""

from collections import deque
from collections.abc import Callable

import numpy as np
from torch import Tensor

from offpolicy.transfer.streams import Event, Streams

SLOTS = 2


class Staging:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._in_flight: deque[tuple[Tensor, Event]] = deque()

    def send(self, nbytes: int, fill: Callable[[np.ndarray], None]) -> Callable[[], Tensor]:
        """Fill a slot and start its copy. The function returned gives the bytes on the device."""
        slot = None
        if len(self._in_flight) == SLOTS:
            slot, copied = self._in_flight.popleft()
            copied.synchronize()
        if slot is None or len(slot) < nbytes:
            slot = self._streams.staging(nbytes)
        fill(slot[:nbytes].numpy())
        uploaded, event = self._streams.upload(slot[:nbytes])
        self._in_flight.append((slot, event))

        def arrived() -> Tensor:
            self._streams.before_use(uploaded, event)
            return uploaded

        return arrived
