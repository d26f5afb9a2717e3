"""A checkpoint's copy of the replay, made while collectors go on writing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from offpolicy.datasets.interface import Origin
from offpolicy.replay import files
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Sampler
from offpolicy.shared.fence import Fence


class ReplayCopy:
    """The rows held when it is made, which must be under the ring's lock. Any thread may write it.

    The fence stands before the oldest row that is still to be copied, until `close`. The ring
    that it guards is copied last.
    """

    def __init__(self, ring: Ring, sampler: Sampler, fence: Fence, origin: Origin) -> None:
        self._guarded, self._fence = ring.guarded, fence
        self._snapshot = files.Snapshot.take(ring, sampler, origin._asdict())
        self.nbytes = self._snapshot.nbytes
        fence.move_to(self._guarded.oldest)

    def write(self, file: IO[bytes], is_cancelled: Callable[[], bool]) -> None:
        self._snapshot.write(file, partial(self._pieces, is_cancelled))

    def close(self) -> None:
        self._fence.lift()

    def _pieces(
        self, is_cancelled: Callable[[], bool], ring: Ring, serials: range
    ) -> Iterator[np.ndarray]:
        copied, max_rows = 0, files.PIECE_BYTES // ring.layout.row_bytes
        for first, rows in ring.copies(serials.start, serials.stop, max_rows):
            if is_cancelled():
                raise InterruptedError("the run was ended")
            if ring is self._guarded:
                self._fence.move_to(first + len(rows))
            copied += len(rows)
            yield rows
        if ring is self._guarded:
            self._fence.lift()
        if copied < len(serials):
            raise OSError("another program overwrote the live replay's rows meanwhile")
