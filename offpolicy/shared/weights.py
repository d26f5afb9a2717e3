"""The policy's weights, written by the learner and read by every collector."""

import numpy as np

from offpolicy.shared.segment import Segment

VERSIONS_BYTES = 24


class WeightsBoard:
    """Two slots, so that the learner holds the lock only to swap them.

    The header holds the version, and for each slot the env step that its weights had reached.
    """

    def __init__(self, size: int) -> None:
        self._segment = Segment.create(VERSIONS_BYTES + 2 * 4 * size)

    def publish(self, weights: np.ndarray, step: int) -> None:
        header, slots = self._views()
        spare = (header[0] + 1) % 2
        slots[spare] = weights  # nobody reads this slot, so the copy needs no lock
        with self._segment.lock:
            header[1 + spare] = step
            header[0] += 1

    def newer_than(self, version: int) -> tuple[int, int, np.ndarray] | None:
        """The version, its step and a copy of its weights, if there is news."""
        header, slots = self._views()
        if header[0] == version:
            return None
        with self._segment.lock:
            current = header[0] % 2
            return header[0], header[1 + current], slots[current].copy()

    def _views(self) -> tuple[memoryview, np.ndarray]:
        memory = self._segment.memory
        slots = np.frombuffer(memory[VERSIONS_BYTES:], np.float32).reshape(2, -1)
        return memory[:VERSIONS_BYTES].cast("q"), slots
