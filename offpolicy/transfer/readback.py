"""Brings results back from the device without waiting for it."""

from collections import deque
from collections.abc import Callable

import numpy as np
from torch import Tensor

from offpolicy.transfer.streams import Event, Streams

MAX_PENDING = 8  # bounds how far the host runs ahead, and so how late a result comes


class Readback:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._pending: deque[tuple[Tensor, Event, Callable[[np.ndarray], None]]] = deque()

    def request(self, tensor: Tensor, receive: Callable[[np.ndarray], None]) -> None:
        """`receive` is called, in the order of the requests, once the values are on the host."""
        self._pending.append((*self._streams.download(tensor), receive))
        self.deliver(keep=MAX_PENDING)

    def deliver(self, keep: int = 0) -> None:
        """Hand over what has arrived, and wait until at most `keep` requests are open."""
        while self._pending and (len(self._pending) > keep or self._pending[0][1].query()):
            values, event, receive = self._pending.popleft()
            event.synchronize()
            receive(values.numpy())
