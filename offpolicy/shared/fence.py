"""Keeps writers off the rows that a checkpoint has not copied yet."""

from offpolicy.shared.segment import Segment

LIFTED = -1


class Fence:
    """Stands before a serial number. It pickles to a handle, and only its maker moves it.

    The maker holds the segment's lock for good. The kernel frees that lock when the maker dies, and
    the fence then no longer counts.
    """

    def __init__(self) -> None:
        self._segment = Segment.create(8)
        self._segment.lock.__enter__()
        self.lift()

    def move_to(self, serial: int) -> None:
        self._segment.memory.cast("q")[0] = serial

    def lift(self) -> None:
        self.move_to(LIFTED)

    def blocks(self, new_oldest: int) -> bool:
        """Whether the ring's oldest row may not rise so far. Ask under the ring's lock."""
        serial = self._segment.memory.cast("q")[0]
        return LIFTED < serial < new_oldest and self._segment.lock.is_held()
