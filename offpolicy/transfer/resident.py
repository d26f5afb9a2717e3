"""`resident`: mirrors the ring on the device and gathers there, so each row travels once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from offpolicy.replay.batches import as_batch
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampler import Draw
from offpolicy.transfer.base import PackedBatch
from offpolicy.transfer.staging import Staging
from offpolicy.transfer.streams import Streams

PIECE_BYTES = 1 << 24
SLOTS, OUTCOME_SLOTS = ".slots", ".outcome_slots"  # no field's name starts with a dot


class ResidentTransfer:
    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring = ring
        self._mirror = torch.empty(ring.rows.shape, dtype=torch.uint8, device=streams.device)
        self._row_staging, self._draw_staging = Staging(streams), Staging(streams)
        self._mirrored = 0
        self._edits = ring.edits

    def start(self, draw: Draw) -> Callable[[], dict[str, Any]]:
        # All of this is queued now, in order, so that later rows cannot overtake the gather.
        self._catch_up()
        arrays = draw.columns | {SLOTS: draw.slots}
        if draw.outcome_slots is not None:
            arrays[OUTCOME_SLOTS] = draw.outcome_slots
        packed = PackedBatch(0, arrays)
        columns = packed.unpack(self._draw_staging.send(packed.nbytes, packed.pack)())
        layout = self._ring.layout
        rows = self._mirror[columns.pop(SLOTS)]
        if draw.outcome_slots is not None:
            rows[..., layout.outcome] = self._mirror[columns.pop(OUTCOME_SLOTS), layout.outcome]
        return lambda: as_batch(layout, rows, columns)

    def _catch_up(self) -> None:
        ring = self._ring
        first = max(self._mirrored, ring.oldest) if self._edits == ring.edits else ring.oldest
        for span in ring.spans(first, ring.committed, PIECE_BYTES // ring.layout.row_bytes):
            rows = ring.rows[span].reshape(-1)
            arrived = self._row_staging.send(len(rows), partial(np.copyto, src=rows))
            self._mirror[span].view(-1).copy_(arrived())
        self._mirrored, self._edits = ring.committed, ring.edits
