"""`resident`: mirrors the ring on the device and gathers there, so each row travels once."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from learners.blocks import LazyBatch
from learners.interface import Batch
from offpolicy.replay.batches import as_batch
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampler import Draw
from offpolicy.transfer.staging import Staging
from offpolicy.transfer.streams import Streams

PIECE_BYTES = 1 << 24
SLOTS, OUTCOME_SLOTS = ".slots", ".outcome_slots"  # no field's name starts with a dot


class ResidentTransfer:
    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring = ring
        self._mirror = torch.empty(ring.rows.shape, dtype=torch.uint8, device=streams.device)
        self._row_staging, self._draw_staging = Staging(streams), Staging(streams)
        self._piece_rows = PIECE_BYTES // ring.layout.row_bytes
        self._mirrored = 0
        self._edits = ring.edits

    def prepare(self) -> None:
        """Mirror a backlog, such as a resumed run's, and leave `start` at most one piece."""
        ring = self._ring
        if (end := ring.committed) - self._mirrored > self._piece_rows:
            for first, rows in ring.copies(self._mirrored, end, self._piece_rows):
                self._upload(ring.slots(first), rows)
            self._mirrored = end
        self._row_staging.wait_for_slot()
        self._draw_staging.wait_for_slot()

    def start(self, draw: Draw) -> Callable[[], Batch]:
        """The gather is left to whoever reads the batch, so that a CUDA graph can hold it."""
        self._catch_up()
        arrays = draw.columns | {SLOTS: draw.slots}
        if draw.outcome_slots is not None:
            arrays[OUTCOME_SLOTS] = draw.outcome_slots
        return partial(LazyBatch, self._draw_staging.send_columns(arrays), self._gather)

    def _gather(self, sources: Batch) -> Batch:
        layout, columns = self._ring.layout, dict(sources)
        rows = self._mirror[columns.pop(SLOTS)]
        if OUTCOME_SLOTS in columns:
            rows[..., layout.outcome] = self._mirror[columns.pop(OUTCOME_SLOTS), layout.outcome]
        return as_batch(layout, rows, columns)

    def _catch_up(self) -> None:
        ring = self._ring
        first = max(self._mirrored, ring.oldest) if self._edits == ring.edits else ring.oldest
        for span in ring.spans(first, ring.committed, self._piece_rows):
            self._upload(span.start, ring.rows[span])
        self._mirrored, self._edits = ring.committed, ring.edits

    def _upload(self, slot: int, rows: np.ndarray) -> None:
        arrived = self._row_staging.send(rows.size, partial(np.copyto, src=rows.reshape(-1)))
        self._mirror[slot : slot + len(rows)].view(-1).copy_(arrived())
