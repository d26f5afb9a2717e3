"""`pinned`: gathers into pinned slots and copies on a side stream, while the device computes."""

from collections.abc import Callable
from typing import Any

from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw
from offpolicy.transfer.base import PackedRowBatch
from offpolicy.transfer.staging import Staging
from offpolicy.transfer.streams import Streams


class PinnedTransfer:
    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring = ring
        self._staging = Staging(streams)

    def prepare(self) -> None:
        self._staging.wait_for_slot()

    def start(self, draw: Draw) -> Callable[[], dict[str, Any]]:
        packed = PackedRowBatch(self._ring, draw)
        arrived = self._staging.send(packed.nbytes, packed.pack)
        return lambda: packed.batch(arrived())
