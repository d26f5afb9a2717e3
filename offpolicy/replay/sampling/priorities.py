"""Proportional prioritised replay (Schaul et al. 2016, arXiv:1511.05952)."""

import numpy as np

from offpolicy.replay.ring import Ring

MIN_PRIORITY = 1e-6  # a row whose error is zero can still be drawn
FAN_OUT = 16  # few wide levels suit NumPy, where each level costs a handful of calls
MAX_TOP_NODES = 4096
# Products with these are several times faster than sum and cumsum along a short axis.
ONES = np.ones(FAN_OUT)
RUNNING_SUM = np.triu(np.ones((FAN_OUT, FAN_OUT)))


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # the leaves first
        while size > MAX_TOP_NODES:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros(size * FAN_OUT))
        self._levels.append(np.zeros(size))
        self.leaves = self._levels[0]

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        for level in self._levels[:-1]:
            level[indices] = values
            indices = indices // FAN_OUT
            # Summed anew each time, so that rounding errors cannot pile up.
            values = level.reshape(-1, FAN_OUT).take(indices, axis=0).dot(ONES)
        self._levels[-1][indices] = values

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Leaves, in proportion to their weights.

        Each level takes a new number below 1, so no rounding can carry a draw past the last
        positive weight.
        """
        top, *below = generator.random((len(self._levels), count))
        sums = self._levels[-1].cumsum()
        nodes = sums.searchsorted(top * sums[-1], "right")
        for level, shares in zip(reversed(self._levels[:-1]), below, strict=True):
            sums = level.reshape(-1, FAN_OUT).take(nodes, axis=0).dot(RUNNING_SUM)
            nodes *= FAN_OUT
            nodes += (sums > (shares * sums[:, -1])[:, None]).argmax(axis=1)
        return nodes


class Priorities:
    """Belongs to the process that samples. Every method expects the ring's lock to be held."""

    def __init__(self, ring: Ring, exponent: float) -> None:
        self._ring = ring
        self._exponent = exponent
        self._tree = SumTree(ring.capacity)
        self._oldest = self._seen = 0
        self.largest = 1.0

    def draw(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Serial numbers, and their weights in the tree."""
        self._refresh()
        ring = self._ring
        slots = self._tree.draw(count, generator)
        serials = ring.oldest + (slots - ring.slots(ring.oldest)) % ring.capacity
        return serials, self._tree.leaves[slots]

    def update(self, serials: np.ndarray, errors: np.ndarray) -> None:
        self._refresh()
        held = serials >= self._ring.oldest  # the others were overwritten since they were drawn
        priorities = np.maximum(np.abs(errors[held], dtype=np.float64), MIN_PRIORITY)
        self.largest = float(np.maximum.reduce(priorities, initial=self.largest))
        self._tree.set(self._ring.slots(serials[held]), priorities**self._exponent)

    def weights(self) -> np.ndarray:
        """priority ** exponent for each row held, oldest first."""
        self._refresh()
        spans = self._ring.spans(self._oldest, self._seen, self._ring.capacity)
        return np.concatenate([self._tree.leaves[:0], *(self._tree.leaves[span] for span in spans)])

    def restore(self, weights: np.ndarray, largest: float, exponent: float) -> None:
        """The inverse of `weights`, which were taken with `exponent`."""
        self._oldest, self._seen, self.largest = self._ring.oldest, self._ring.committed, largest
        self._set(self._oldest, self._seen, weights ** (self._exponent / exponent))

    def _refresh(self) -> None:
        oldest, committed = self._ring.oldest, self._ring.committed
        if (oldest, committed) == (self._oldest, self._seen):
            return
        self._set(self._oldest, min(oldest, self._seen), 0.0)
        self._set(max(self._seen, oldest), committed, self.largest**self._exponent)
        self._oldest, self._seen = oldest, committed

    def _set(self, first: int, end: int, weights: np.ndarray | float) -> None:
        piece = 1 << 16  # bounds the tree's temporary arrays
        for start in range(first, end, piece):
            slots = self._ring.slots(np.arange(start, min(start + piece, end)))
            values = weights if isinstance(weights, float) else weights[start - first :][:piece]
            self._tree.set(slots, values)
