"""`host`: gathers into reused ordinary memory, and copies to the device if there is one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw
from offpolicy.transfer.base import PackedRowBatch
from offpolicy.transfer.streams import Streams


class HostTransfer:
    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring = ring
        self._device = streams.device
        self._memory = np.empty(0, np.uint8)

    def prepare(self) -> None:
        """Its one block of memory is always free."""

    def start(self, draw: Draw) -> Callable[[], dict[str, Any]]:
        packed = PackedRowBatch(self._ring, draw)
        if len(self._memory) < packed.nbytes:
            self._memory = np.empty(packed.nbytes, np.uint8)
        raw = self._memory[: packed.nbytes]
        packed.pack(raw)
        return lambda: packed.batch(torch.from_numpy(raw).to(self._device))
