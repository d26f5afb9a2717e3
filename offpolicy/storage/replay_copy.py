"""A checkpoint's copy of the replay, made while collectors go on writing."""

from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from offpolicy.replay import files
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampler import Sampler
from offpolicy.shared.fence import Fence


class ReplayCopy:
    """The rows held when it is made, which must be under the ring's lock. Any thread may write it.

    The fence stands before the oldest row that is still to be copied, until `close`.
    """

    def __init__(self, ring: Ring, sampler: Sampler, fence: Fence) -> None:
        self._ring, self._fence = ring, fence
        self._snapshot = files.Snapshot.take(ring, sampler)
        self.nbytes = len(ring) * ring.layout.row_bytes
        fence.move_to(ring.oldest)

    def write(self, file: IO[bytes], is_cancelled: Callable[[], bool]) -> None:
        self._snapshot.write(file, self._pieces(is_cancelled))

    def close(self) -> None:
        self._fence.lift()

    def _pieces(self, is_cancelled: Callable[[], bool]) -> Iterator[np.ndarray]:
        serials, copied = self._snapshot.serials, 0
        max_rows = files.PIECE_BYTES // self._ring.layout.row_bytes
        for first, rows in self._ring.copies(serials.start, serials.stop, max_rows):
            if is_cancelled():
                raise InterruptedError("the run was ended")
            self._fence.move_to(first + len(rows))
            copied += len(rows)
            yield rows
        self._fence.lift()
        if copied < len(serials):
            raise OSError("another program overwrote the live replay's rows meanwhile")
