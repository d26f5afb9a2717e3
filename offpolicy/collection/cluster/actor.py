"""A collector on any node. It is told how many steps to take, and returns their rows."""

import pickle
import time
from typing import Any, NamedTuple

import numpy as np

from collectors.collector import Claim, Collector, Report
from collectors.support.tree import map_leaves
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.interface import EnvInfo
from offpolicy.collection.worker import CHUNK_SECONDS

Weights = tuple[int, int, np.ndarray]  # the version, its step, and the values


class Delivery(NamedTuple):
    pieces: list[dict[str, Any]]
    cut: list[np.ndarray]  # the envs whose episodes are to be closed after those rows
    report: Report


class RemoteCollector:
    """Serves its collector as sink, pacer and source of weights. Failures are returned."""

    def build(self, env_setup: bytes) -> EnvInfo | CollectorFailure:
        try:
            self._envs = (setup := pickle.loads(env_setup)).build(own_process=True)
            return setup.describe(self._envs)
        except Exception as error:
            return CollectorFailure.of(error)

    def start(self, orders: bytes) -> CollectorFailure | None:
        try:
            policy, *rest = pickle.loads(orders)
            self._collector = Collector(self._envs, policy, self, self, self, *rest)
        except Exception as error:
            return CollectorFailure.of(error)
        return None

    def collect(self, claim: Claim, weights: Weights | None) -> Delivery | CollectorFailure:
        self._claim, self._weights = claim, weights
        self._delivery = Delivery([], [], Report())
        deadline = time.monotonic() + CHUNK_SECONDS
        try:
            self._collector.collect(lambda: time.monotonic() > deadline)
            return self._delivery._replace(report=self._collector.take_report())
        except Exception as error:
            return CollectorFailure.of(error)

    def close(self) -> None:
        self._envs.close()

    def claim(self, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim:
        return self._claim

    def newer_than(self, version: int) -> Weights | None:
        if self._weights is None:
            return None
        version, step, values = self._weights
        return version, step, values.copy()  # Ray's arrays are read-only

    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        self._delivery.pieces.append(map_leaves(np.ascontiguousarray, rows))
        return True

    def end_episodes(self, env_ids: np.ndarray) -> None:
        self._delivery.cut.append(env_ids)

    def release(self, unstored: int) -> None:
        """The claim is the relay's, which releases it once the rows are in the replay."""
