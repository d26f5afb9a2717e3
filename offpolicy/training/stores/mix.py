"""Fills each batch from the replay, and from the rings whose rows are imitated."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from collectors.envs.corrections import CORRECTED
from collectors.support.tree import map_leaves
from learners.interface import Batch
from learners.losses.terms import DEMOS
from offpolicy.tracing import Tracer
from offpolicy.training.stores.batch_source import BatchSource


def row_counts(size: int, share: float, replay: int, *others: int) -> list[int]:
    """A batch's rows from each ring, given how many rows each holds."""
    left = 0
    if any(others):
        left = min(max(round(share * size), share > 0), size - (share < 1)) if replay else size
    counts, held = [size - left], sum(others)
    for rows in reversed(others):  # rounded up, so that a single new row is drawn
        counts.insert(1, math.ceil(left * rows / max(held, 1)))
        left, held = left - counts[1], held - rows
    return counts


class MixedSource:
    """Each ring has its own priorities and backend. A row's key tells its serial and its ring."""

    def __init__(self, share: float, replay: BatchSource, *others: BatchSource | None) -> None:
        self._share, self._sources = share, (replay, *others)
        self._present = {ring: one for ring, one in enumerate(self._sources) if one is not None}
        self.batch_size, self.prioritized = replay.batch_size, replay.prioritized
        self.max_batches = min(source.max_batches for source in self._present.values())

    def sample_block(self, wanted: int, progress: float) -> tuple[Batch, np.ndarray]:
        for source in self._present.values():
            source.store.catch_up()
        held = (len(source or ()) for source in self._sources)
        sizes = row_counts(self.batch_size, self._share, *held)
        count = min(wanted, self.max_batches)
        blocks, keys = [], []
        for ring, source in self._present.items():
            if sizes[ring]:
                rows, serials = source.sample_rows(count, sizes[ring], progress)
                # In one order, whichever rings there are, since a compiled step goes by position.
                blocks.append({name: rows[name] for name in sorted(rows) if name != CORRECTED})
                if self.prioritized:
                    keys.append(serials.reshape(count, -1) * len(sizes) + ring)

        def joined(*columns: torch.Tensor) -> torch.Tensor:
            return torch.cat([x.view(count, -1, *x.shape[1:]) for x in columns], dim=1)

        batches = map_leaves(joined, *blocks)
        batches[DEMOS] = torch.ones_like(batches["rewards"])
        batches[DEMOS][:, : sizes[0]] = 0
        return batches, np.concatenate(keys, axis=1).ravel() if keys else np.zeros(0, np.int64)

    def observe_new_rows(self, observe: Callable[[Batch], None]) -> None:
        for source in self._present.values():
            if source.store.is_observed:
                source.observe_new_rows(observe)

    def set_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        serials, rings = np.divmod(keys, len(self._sources))
        for ring, source in self._present.items():
            source.set_priorities(serials[rings == ring], errors[rings == ring])

    def state_dict(self) -> dict[str, Any]:
        replay, *others = (None if one is None else one.state_dict() for one in self._sources)
        return (replay or {}) | {"demos_sources": others}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        states = [state, *state["demos_sources"]]
        for source, stored in zip(self._sources, states, strict=False):
            if source is not None and stored:  # a ring may be new to the run
                source.load_state_dict(stored)

    def trace(self, tracer: Tracer) -> None:
        for source in self._present.values():
            source.trace(tracer)
