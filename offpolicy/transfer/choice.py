"""Picks a backend, and checks one against the plain path."""

from collections.abc import Callable

import numpy as np
import torch

from collectors.support.tree import leaves
from offpolicy.replay.batches import read
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw
from offpolicy.transfer.base import Transfer
from offpolicy.transfer.host import HostTransfer
from offpolicy.transfer.pinned import PinnedTransfer
from offpolicy.transfer.resident import ResidentTransfer
from offpolicy.transfer.streams import Streams

BACKENDS: dict[str, Callable[[Ring, Streams], Transfer]] = {
    "host": HostTransfer,
    "pinned": PinnedTransfer,
    "resident": ResidentTransfer,
}
RESIDENT_SHARE = 0.5  # of the device's free memory; the rest is for the update and a simulator


def automatic_backend(ring_bytes: int, device: torch.device) -> str:
    if device.type != "cuda":
        return "host"
    free, _ = torch.cuda.mem_get_info(device)
    return "resident" if ring_bytes <= RESIDENT_SHARE * free else "pinned"


def agrees_with_plain_path(transfer: Transfer, ring: Ring, make_draw: Callable[[], Draw]) -> bool:
    transfer.prepare()
    with ring.lock:
        draw = make_draw()
        expected, arrived = read(ring, draw), transfer.start(draw)
    found = dict(leaves(arrived()))
    return all(np.array_equal(found[path].cpu(), value) for path, value in leaves(expected))
