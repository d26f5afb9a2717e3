"""The learner's side of the replay: batches out, priorities back."""

from collections.abc import Callable

import numpy as np

from collectors.support.tree import map_leaves
from learners.interface import Batch
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.replay.batches import as_batch
from offpolicy.replay.hindsight import RewardFunction
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampler import Draw, Sampler
from offpolicy.transfer.choice import BACKENDS, agrees_with_plain_path, automatic_backend
from offpolicy.transfer.streams import Streams

MAX_BATCHES = 32
MAX_BYTES = 1 << 23


class BatchSource:
    """Gathers a block of batches at once, which spreads the cost of the lock and the copy."""

    def __init__(
        self,
        config: Config,
        ring: Ring,
        sampler: Sampler,
        streams: Streams,
        compute_reward: RewardFunction | None,
    ) -> None:
        self._config, self._ring, self._streams = config, ring, streams
        self._compute_reward = compute_reward
        self.sampler, self.batch_size = sampler, config.algo.batch_size
        self.backend: str = config.replay.transfer
        if self.backend == "auto":
            self.backend = automatic_backend(ring.rows.nbytes, streams.device)
        self.transfer = BACKENDS[self.backend](ring, streams)
        self._checked = streams.device.type == "cpu"
        batch_bytes = config.algo.batch_size * ring.layout.row_bytes
        self.max_batches = min(max(MAX_BYTES // batch_bytes, 1), MAX_BATCHES)

    def batches(self, count: int, progress: float) -> tuple[list[Batch], np.ndarray]:
        """Independent batches, and all their serials. `progress` runs from 0 to 1 over the run."""
        algo, replay = self._config.algo, self._config.replay
        with self._ring.lock:
            draw = self.sampler.draw(
                algo.batch_size,
                count,
                n_step=algo.n_step,
                gamma=algo.gamma if algo.n_step > 1 else None,
                beta=replay.priority_beta + (1 - replay.priority_beta) * min(progress, 1.0),
                hindsight=replay.hindsight,
                compute_reward=self._compute_reward,
            )
            if not self._checked:
                self._check(draw)
            arrived = self.transfer.start(draw)
        pieces = map_leaves(lambda x: iter(x.contiguous().split(algo.batch_size)), arrived())
        return [map_leaves(next, pieces) for _ in range(count)], draw.serials

    def observe_new_rows(self, first: int, observe: Callable[[Batch], None]) -> int:
        """Pass the rows from serial `first` on to `observe`, and return the next serial."""
        ring = self._ring
        max_rows = MAX_BYTES // ring.layout.row_bytes
        with ring.lock:
            for span in ring.spans(max(first, ring.oldest), ring.committed, max_rows):
                observe(as_batch(ring.layout, ring.rows[span], {}))
            return ring.committed

    def set_priorities(self, serials: np.ndarray, errors: np.ndarray) -> None:
        with self._ring.lock:
            self.sampler.priorities.update(serials, errors)

    def _check(self, draw: Draw) -> None:
        self._checked = True
        if not agrees_with_plain_path(self.transfer, self._ring, draw):
            warn(f"the {self.backend} backend gave a wrong batch on this device; using host")
            self.backend = "host"
            self.transfer = BACKENDS["host"](self._ring, self._streams)
