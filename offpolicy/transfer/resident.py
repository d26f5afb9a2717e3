"""`resident`: mirrors the ring on the device and gathers there, so each row travels once."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from learners.blocks import LazyBatch
from learners.interface import Batch
from offpolicy.replay.batches import as_batch
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw
from offpolicy.transfer.staging import Staging
from offpolicy.transfer.streams import Streams

PIECE_BYTES = 1 << 24
SLOTS, OUTCOME_SLOTS = ".slots", ".outcome_slots"  # no field's name starts with a dot


class Mirror:
    """A copy of one ring on the device."""

    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring, self._staging = ring, Staging(streams)
        self.rows = torch.empty(ring.rows.shape, dtype=torch.uint8, device=streams.device)
        self._piece_rows = PIECE_BYTES // ring.layout.row_bytes
        self._mirrored = 0
        self._edits = ring.edits

    def prepare(self) -> None:
        """Mirror a backlog, such as a resumed run's, and leave `catch_up` at most one piece."""
        ring = self._ring
        if (end := ring.committed) - self._mirrored > self._piece_rows:
            for first, rows in ring.copies(self._mirrored, end, self._piece_rows):
                self._upload(ring.slots(first), rows)
            self._mirrored = end
        self._staging.wait_for_slot()

    def catch_up(self) -> None:
        ring = self._ring
        first = max(self._mirrored, ring.oldest) if self._edits == ring.edits else ring.oldest
        for span in ring.spans(first, ring.committed, self._piece_rows):
            self._upload(span.start, ring.rows[span])
        self._mirrored, self._edits = ring.committed, ring.edits

    def _upload(self, slot: int, rows: np.ndarray) -> None:
        arrived = self._staging.send(rows.size, partial(np.copyto, src=rows.reshape(-1)))
        self.rows[slot : slot + len(rows)].view(-1).copy_(arrived())


class ResidentTransfer:
    def __init__(self, ring: Ring, streams: Streams) -> None:
        self._ring, self._staging = ring, Staging(streams)
        referred = ring.referred_to(np.zeros(0, np.int64), None)
        self._mirrors = {SLOTS: Mirror(ring, streams)}  # by the column that has slots in it
        self._mirrors |= {name: Mirror(other, streams) for name, (other, _) in referred.items()}

    def prepare(self) -> None:
        for mirror in self._mirrors.values():
            mirror.prepare()
        self._staging.wait_for_slot()

    def start(self, draw: Draw) -> Callable[[], Batch]:
        """The gather is left to whoever reads the batch, so that a CUDA graph can hold it."""
        for mirror in self._mirrors.values():
            mirror.catch_up()
        arrays = draw.columns | {SLOTS: draw.slots}
        if draw.outcome_slots is not None:
            arrays[OUTCOME_SLOTS] = draw.outcome_slots
        for name, (_, slots) in self._ring.referred_to(draw.slots, draw.outcome_slots).items():
            arrays[name] = slots.swapaxes(0, 1)  # rows first, so that a block can be cut
        return partial(LazyBatch, self._staging.send_columns(arrays), self._gather)

    def _gather(self, sources: Batch) -> Batch:
        layout, columns = self._ring.layout, dict(sources)
        columns |= {name: columns[name].swapaxes(0, 1) for name in self._mirrors.keys() - {SLOTS}}
        columns |= {name: mirror.rows[columns[name]] for name, mirror in self._mirrors.items()}
        rows, mirrored = columns.pop(SLOTS), self._mirrors[SLOTS].rows
        if OUTCOME_SLOTS in columns:
            rows[..., layout.outcome] = mirrored[columns.pop(OUTCOME_SLOTS), layout.outcome]
        return as_batch(layout, rows, columns)
