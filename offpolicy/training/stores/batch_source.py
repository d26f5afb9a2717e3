"""Stands between the updater and a ring: batches and new rows out, priorities back."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from collectors.support.tree import map_leaves
from learners.blocks import LazyBatch
from learners.interface import Batch
from learners.losses.terms import ONE_STEP
from offpolicy.config.schema import AlgoConfig, decision_discount
from offpolicy.console import warn
from offpolicy.replay.batches import read
from offpolicy.replay.sampling.sampler import Draw
from offpolicy.tracing import Tracer
from offpolicy.training.stores.goal_rules import GoalRules
from offpolicy.training.stores.store import Store
from offpolicy.transfer.choice import BACKENDS, agrees_with_plain_path, automatic_backend
from offpolicy.transfer.staging import Staging
from offpolicy.transfer.streams import Streams

MAX_BATCHES = 32
MAX_BYTES = 1 << 23
ONE_STEP_EVERY = 5


def one_step_rows(algo: AlgoConfig, rows: int) -> np.ndarray | None:
    """Smoothness compares successive actions, so it needs some rows without n-step returns."""
    return np.arange(rows) % ONE_STEP_EVERY == 0 if algo.smoothness and algo.n_step > 1 else None


class Batches(Protocol):
    """What the updater asks of one ring, or of a mix of several."""

    batch_size: int
    max_batches: int  # in a block
    prioritized: bool

    def sample_block(self, wanted: int, progress: float) -> tuple[Batch, np.ndarray]:
        """Up to so many independent batches, stacked, and with priorities a key for each row.

        `progress` runs from 0 to 1 over the run.
        """

    def observe_new_rows(self, observe: Callable[[Batch], None]) -> None:
        """Pass copies of the rows that came since the last call."""

    def set_priorities(self, keys: np.ndarray, errors: np.ndarray, /) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def trace(self, tracer: Tracer) -> None: ...


class BatchSource:
    """Gathers a block of batches at once, which spreads the cost of the lock and the copy."""

    def __init__(self, store: Store, streams: Streams, goals: GoalRules | None) -> None:
        self.store, self._ring, self._sampler = store, store.ring, store.sampler
        self._algo, self._settings = store.config.algo, store.config.replay
        self._streams, self._goals, ring = streams, goals, store.ring
        self.batch_size: int = self._algo.batch_size
        self.prioritized = store.sampler.priority_exponent is not None
        self._backend: str = self._settings.transfer
        if self._backend == "auto":
            self._backend = automatic_backend(ring.nbytes, streams.device)
        self._transfer = BACKENDS[self._backend](ring, streams)
        self._staging = Staging(streams)
        self._checked = streams.device.type == "cpu"
        self._max_rows = max(MAX_BYTES // ring.layout.sampled_bytes, 1)
        self.max_batches = min(max(self._max_rows // self.batch_size, 1), MAX_BATCHES)
        self._unobserved = 0  # the first serial that the learner has not been shown

    def __len__(self) -> int:
        return len(self._ring)

    def sample_block(self, wanted: int, progress: float) -> tuple[Batch, np.ndarray]:
        count, shape = min(wanted, self.max_batches), (-1, self.batch_size)
        rows, serials = self.sample_rows(count, self.batch_size, progress)

        def stacked(sources: Batch) -> Batch:
            return map_leaves(lambda x: x.contiguous().unflatten(0, shape), rows.build(sources))

        return LazyBatch(rows.sources, stacked, count), serials

    def sample_rows(self, count: int, size: int, progress: float) -> tuple[LazyBatch, np.ndarray]:
        """So many batches of that size, end to end, and their serials."""
        if not self._checked:
            self._check_backend(partial(self._draw, 1, size, progress))
        self._transfer.prepare()
        with self._ring.lock:
            draw = self._draw(count, size, progress)
            arrived = self._transfer.start(draw)
        rows = LazyBatch.of(arrived())
        sources = dict(rows.sources)
        if self._goals and (columns := self._goals.columns(draw)):
            sources |= self._staging.send_columns(columns)
        return LazyBatch(sources, rows.build), draw.serials

    def observe_new_rows(self, observe: Callable[[Batch], None]) -> None:
        ring, end = self._ring, self._ring.committed
        while self._unobserved < end:
            with ring.lock:
                first = max(self._unobserved, ring.oldest)
                serials = np.arange(first, min(first + self._max_rows, end))
                if not len(serials):
                    return
                # Statistics must be those of what is learnt from, or a fixed goal has no spread.
                draw = self._sampler.as_drawn(serials, self._settings.hindsight)
                rows = read(ring, draw)
            if self._goals:
                rows |= map_leaves(torch.from_numpy, self._goals.columns(draw))
            observe(rows)
            self._unobserved = first + len(serials)

    def set_priorities(self, serials: np.ndarray, errors: np.ndarray) -> None:
        with self._ring.lock:
            self._sampler.priorities.update(serials, errors)

    def state_dict(self) -> dict[str, Any]:
        return {
            "sampler": self._sampler.generator.bit_generator.state,
            "next_serial": self._ring.committed,
            "unobserved": self._unobserved,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sampler.generator.bit_generator.state = state["sampler"]
        # Rows beyond the stored ones were prefilled anew, and have been observed long ago.
        prefilled = self._ring.committed > state["next_serial"]
        self._unobserved = self._ring.committed if prefilled else state["unobserved"]

    def trace(self, tracer: Tracer) -> None:
        tracer.wrap(self, "sample_rows", "replay/sample")
        tracer.wrap(self, "_draw", "replay/sample_indices")
        tracer.wrap(self._transfer, "start", "transfer")

    def _draw(self, count: int, size: int, progress: float) -> Draw:
        algo, replay = self._algo, self._settings
        if self._goals:
            self._goals.note_rows(self._ring)
        marks = one_step_rows(algo, count * size)
        draw = self._sampler.draw(
            size,
            count,
            n_step=algo.n_step,
            gamma=decision_discount(self.store.config) if algo.n_step > 1 else None,
            beta=replay.priority_beta + (1 - replay.priority_beta) * min(progress, 1.0),
            hindsight=replay.hindsight,
            recent=self.store.recent,
            one_step=marks,
        )
        if marks is not None:
            draw.columns[ONE_STEP] = marks.astype(np.float32)
        return draw

    def _check_backend(self, make_draw: Callable[[], Draw]) -> None:
        self._checked = True
        if not agrees_with_plain_path(self._transfer, self._ring, make_draw):
            warn(f"the {self._backend} backend gave a wrong batch on this device; using host")
            self._transfer = BACKENDS["host"](self._ring, self._streams)
