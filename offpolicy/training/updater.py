"""Makes updates in blocks, and sends their results on without waiting for the device."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from learners.acting.policy import packed_weights
from learners.interface import Metrics
from offpolicy.algorithms import Learner
from offpolicy.errors import TrainingError
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.shared.weights import WeightsBoard
from offpolicy.training.acceleration import Acceleration
from offpolicy.training.batch_source import BatchSource
from offpolicy.transfer.readback import Readback


class DivergedError(TrainingError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. The run stops, and its last good checkpoint stays. Try a lower algo.lr, "
            "algo.normalize_obs=true, or smaller rewards"
        )


class Updater:
    def __init__(
        self,
        learner: Learner,
        feed: BatchSource,
        acceleration: Acceleration,
        readback: Readback,
        monitor: MetricsTracker,
    ) -> None:
        self.learner, self.feed, self.readback = learner, feed, readback
        self._acceleration, self._monitor = acceleration, monitor
        self._begun = False
        self.board = WeightsBoard(len(packed_weights(learner.policy())))
        self.unobserved = 0  # the first serial that the normaliser has not counted

    def update(self, limit: int, progress: float, should_stop: Callable[[], bool]) -> None:
        learner = self.learner
        if learner.observes:
            self.unobserved = self.feed.observe_new_rows(self.unobserved, learner.observe)
        batches, serials = self.feed.batches(min(limit, self.feed.max_batches), progress)
        if not self._begun:
            self._begun = True
            self._acceleration.begin(batches[0], should_stop)
        self._acceleration.poll()

        first = learner.updates + 1
        results: list[Metrics] = []
        for batch in batches:
            if results and should_stop():
                break
            results.append(learner.update(batch))
        self._send_back(first, results, serials)

    def publish(self, step: int) -> None:
        """`step` is the last env step for which these weights are up to date."""
        weights = packed_weights(self.learner.policy())
        self.readback.request(weights, partial(self._put_on_board, step))

    def require_finite(self) -> None:
        """Waits for the device."""
        self.readback.deliver()
        if not all(tensor.isfinite().all() for tensor in self.learner.tensors()):
            raise DivergedError(f"a weight is not finite after update {self.learner.updates}")

    def _send_back(self, first: int, results: list[Metrics], serials: np.ndarray) -> None:
        errors = [metrics.pop("errors") for metrics in results if "errors" in metrics]
        labels = [
            (number, name) for number, metrics in enumerate(results, first) for name in metrics
        ]
        if labels:
            scalars = torch.stack([value for metrics in results for value in metrics.values()])
            self.readback.request(scalars, partial(self._note_metrics, labels))
        if self.feed.sampler.priority_exponent is not None:
            if [error.shape for error in errors] != [(self.feed.batch_size,)] * len(results):
                raise TrainingError(
                    "replay.sampler is prioritized, so the learner's update must return `errors`, "
                    "of the shape [batch]. Add them, or use replay.sampler=uniform"
                )
            joined = torch.cat(errors)
            self.readback.request(joined, partial(self.feed.set_priorities, serials[: len(joined)]))

    def _note_metrics(self, labels: list[tuple[int, str]], values: np.ndarray) -> None:
        for (number, name), value in zip(labels, values.tolist(), strict=True):
            if not math.isfinite(value):
                raise DivergedError(f"{name} is not finite ({value}) at update {number}")
            self._monitor.note_value(f"train/{name}", value)

    def _put_on_board(self, step: int, weights: np.ndarray) -> None:
        if not np.isfinite(weights).all():
            raise DivergedError(f"the actor's weights are not finite at step {step}")
        self.board.publish(weights, step)
