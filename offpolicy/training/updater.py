"""Makes updates in blocks, and sends their results on without waiting for the device."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter

import numpy as np
import torch

from learners.acting.policy import packed_weights
from learners.interface import Acceleration, Batch, Learner, Metrics, RunnerPlan
from offpolicy.console import say
from offpolicy.errors import TrainingError
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.timeline import time_on_device
from offpolicy.shared.weights import WeightsBoard
from offpolicy.tracing import Tracer
from offpolicy.training.critic_warmup import CriticWarmup
from offpolicy.training.stores.batch_source import Batches
from offpolicy.transfer.readback import Readback

POLL_SECONDS = 0.05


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
        source: Batches,
        readback: Readback,
        board: WeightsBoard,
        metrics: MetricsTracker,
        should_stop: Callable[[], bool],
        warmup: CriticWarmup,
    ) -> None:
        self._warmup = warmup
        self._learner, self._source, self._readback = learner, source, readback
        self._board, self._metrics, self._should_stop = board, metrics, should_stop
        self._unused_plan: RunnerPlan | None = None
        self._acceleration: Acceleration | None = None
        self._update_block = learner.update_block
        self.last_block: Batch | None = None
        self.inside_update = False  # stays set if an exception leaves the learner half updated

    @property
    def updates(self) -> int:
        return self._learner.updates

    @property
    def compiled(self) -> bool:
        return self._acceleration is not None and self._acceleration.compiled

    def plan_acceleration(self, plan: RunnerPlan) -> None:
        """It is carried out with the next block, whose batches serve as the example."""
        self._unused_plan = replace(plan, longest_block=self._source.max_batches)

    def update(self, wanted: int, progress: float, while_waiting: Callable[[], None]) -> None:
        """Make up to so many updates. The first call may wait for the compiler."""
        if self._learner.observes:
            self.inside_update = True
            with self._warmup.holding():
                self._source.observe_new_rows(self._learner.observe)
            self.inside_update = False
        batches, keys = self._source.sample_block(self._warmup.limit(wanted), progress)
        self.last_block = batches
        self._accelerate(batches, while_waiting)
        self._set_progress(progress)
        before, self.inside_update = self.updates, True
        with self._warmup.holding():
            metrics = self._update_block(batches, self._should_stop)
        self.inside_update = False
        self._send_back(range(before + 1, self.updates + 1), metrics, keys)

    def publish(self, step: int) -> None:
        """`step` is the last env step for which these weights are up to date."""
        weights = packed_weights(self._learner.policy())
        self._readback.request(weights, partial(self._put_on_board, step))

    def flush(self) -> None:
        """Wait for the device, until all metrics, priorities and weights have arrived."""
        self._readback.deliver()

    def require_finite(self) -> None:
        self.flush()
        if not self._learner.is_finite():
            raise DivergedError(f"a weight is not finite after update {self.updates}")

    def trace(self, tracer: Tracer) -> None:
        if self._learner.device.type == "cuda":
            self._update_block = time_on_device(tracer, self._update_block, "update")
        tracer.wrap(self, "_update_block", "update")
        self._source.trace(tracer)

    def close(self) -> None:
        if self._acceleration is not None:
            self._acceleration.close()

    def _set_progress(self, progress: float) -> None:
        self._learner.set_progress(progress)
        settings = self._learner.settings
        if settings.lr_schedule != "constant":
            self._metrics.note_sum("train/learning_rate", settings.lr_at(progress), 1)

    def _accelerate(self, batches: Batch, while_waiting: Callable[[], None]) -> None:
        plan, self._unused_plan = self._unused_plan, None
        if plan is not None:
            self._acceleration = self._learner.accelerate(batches, plan)
        if self._acceleration and self._acceleration.poll() and plan and plan.wait:
            say("compiling the update; later runs take it from the cache")
            while self._acceleration.poll() and not self._should_stop():
                while_waiting()
                time.sleep(POLL_SECONDS)

    def _send_back(self, numbers: range, metrics: Metrics, keys: np.ndarray) -> None:
        errors = metrics.pop("errors", None)
        if metrics:
            counts = {name: len(values) for name, values in metrics.items()}
            joined = torch.cat(list(metrics.values()))
            self._readback.request(joined, partial(self._note_metrics, numbers, counts))
        if self._source.prioritized:
            if errors is None or errors.shape != (len(numbers), self._source.batch_size):
                raise TrainingError(
                    "replay.sampler is prioritized, so the learner's update must return `errors`, "
                    "of the shape [batch]. Add them, or use replay.sampler=uniform"
                )
            receive = partial(self._source.set_priorities, keys[: errors.numel()])
            self._readback.request(errors.flatten(), receive)

    def _note_metrics(self, numbers: range, counts: dict[str, int], joined: np.ndarray) -> None:
        remaining, faults = iter(joined.tolist()), []
        for name, count in counts.items():
            values = list(islice(remaining, count))
            if math.isfinite(total := sum(values)):  # float32 values cannot overflow a float
                self._metrics.note_sum(f"train/{name}", total, count)
                continue
            index = list(map(math.isfinite, values)).index(False)
            # Not every update gives every metric.
            number, word = (numbers[index], "at") if count == len(numbers) else (numbers[-1], "by")
            faults.append(
                (number, f"{name} is not finite ({values[index]}) {word} update {number}")
            )
        if faults:  # the first is the cause, and the others follow from it
            raise DivergedError(min(faults, key=itemgetter(0))[1])

    def _put_on_board(self, step: int, weights: np.ndarray) -> None:
        if not np.isfinite(weights).all():
            raise DivergedError(f"the actor's weights are not finite at step {step}")
        self._board.publish(weights, step)
