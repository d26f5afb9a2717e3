"""A thread that stands in for one actor at the pacer, the weights board and the replay."""

import contextlib
import math
import os
import pickle
import sys
import threading
import time
from queue import SimpleQueue
from typing import Any

import cloudpickle

from offpolicy.collection.cluster.actor import RemoteCollector
from offpolicy.collection.failures import MIN_STARTUP_SECONDS, error_for
from offpolicy.collection.worker import (
    WAIT_SECONDS,
    CollectorFailure,
    CollectorReport,
    CollectorSetup,
    EnvInfo,
)
from offpolicy.config.schema import CollectorsConfig
from offpolicy.errors import TrainingError

CLOSE_SECONDS = 2.0
JOIN_SECONDS = 5.0
PLACEMENTS = 3


class _StoppedError(Exception):
    pass


class _LostError(TrainingError):
    pass


class Relay:
    """Puts `(self, message)` into `inbox`, and an exception if it fails."""

    def __init__(
        self, ray: Any, number: int, job: bytes, config: CollectorsConfig, inbox: SimpleQueue
    ) -> None:
        self.number, self.name = number, f"collector {number}"
        self.ready: EnvInfo | None = None
        self._ray, self._job, self._config, self._inbox = ray, job, config, inbox
        self._orders: tuple[CollectorSetup, int] | None = None
        self._bell, self._stopping = threading.Event(), False
        self._actor: Any = None
        self._unanswered = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def assign(self, assignment: CollectorSetup, seed: int) -> None:
        # Handles of its own, as a process has: its envs' episodes are no other collector's.
        self._orders = pickle.loads(cloudpickle.dumps(assignment)), seed
        self.wake()

    def wake(self) -> None:
        self._bell.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def join(self) -> None:
        self._thread.join(JOIN_SECONDS)  # without a head node, Ray's calls may never return

    def require_answer(self, waited: float) -> None:
        """Asking for an actor is the one call that takes no deadline, so the run keeps one."""
        self._unanswered += waited if self._actor is None else 0.0
        if self._unanswered > max(self._config.timeout or math.inf, MIN_STARTUP_SECONDS):
            raise TrainingError("the Ray cluster's head node does not answer; resume once it does")

    def _run(self) -> None:
        try:
            self._await_place()
            folders = [os.path.abspath(folder) for folder in sys.path]
            ready = self._result(self._actor.build.remote(self._job, folders), starting=True)
            self._inbox.put((self, ready))
            while self._orders is None:
                self._sleep()
            self._collect(*self._orders)
        except _StoppedError:
            pass
        except Exception as error:
            self._inbox.put((self, error))
        with contextlib.suppress(Exception):
            self._ray.get(self._actor.close.remote(), timeout=CLOSE_SECONDS)
        with contextlib.suppress(Exception):
            self._ray.kill(self._actor)

    def _collect(self, assignment: CollectorSetup, seed: int) -> None:
        pacer, options = assignment.pacer, assignment.options
        orders = cloudpickle.dumps((assignment.policy, options, seed))
        self._result(self._actor.assign.remote(orders), starting=True)
        assert self.ready is not None
        version, waited = 0, 0.0
        while not self._stopping:
            claim = pacer.claim(self.number, self.ready.num_envs, options.rollout_len, False)
            if not claim.vector_steps:
                waited += self._sleep()
                continue
            try:
                if weights := assignment.board.newer_than(version):
                    version = weights[0]
                chunk = self._result(self._actor.collect.remote(claim, weights))
                assignment.buffer.add(**chunk.rows)
            finally:
                pacer.release(self.number)
            chunk.report.waited, waited = waited, 0.0
            self._inbox.put((self, CollectorReport(chunk.report, [])))

    def _sleep(self) -> float:
        start = time.monotonic()
        self._bell.wait(WAIT_SECONDS)
        self._bell.clear()
        if self._stopping:
            raise _StoppedError
        return time.monotonic() - start

    def _await_place(self) -> None:
        """Ray may choose a node whose death it has not noticed yet. That costs no restart."""
        options = {"num_cpus": self._config.cpus, "scheduling_strategy": "SPREAD"}
        late = (
            f"got no place in the cluster, where it asks for {self._config.cpus:g} CPUs (lower "
            "collectors.cpus or collectors.count, or add nodes),"
        )
        for attempt in range(1, PLACEMENTS + 1):
            self._actor = self._ray.remote(**options)(RemoteCollector).remote()
            try:
                self._result(self._actor.__ray_ready__.remote(), starting=True, late=late)
                return
            except _LostError:
                if attempt == PLACEMENTS:
                    raise

    def _result(self, call: Any, starting: bool = False, late: str = "hung") -> Any:
        """Counts its waits and does not read the clock, so being suspended is no hang."""
        timeout, silence = self._config.timeout, 0.0
        while True:
            try:
                result = self._ray.get(call, timeout=WAIT_SECONDS)
                break
            except self._ray.exceptions.GetTimeoutError:
                silence += WAIT_SECONDS
            except self._ray.exceptions.RayError as error:
                raise _LostError(f"{self.name} was lost: {_cause(error)}") from None
            if self._stopping:
                raise _StoppedError
            if timeout and silence > max(timeout, MIN_STARTUP_SECONDS * starting):
                raise TrainingError(
                    f"{self.name} {late} for over collectors.timeout ({timeout:g} s)"
                )
        if isinstance(result, CollectorFailure):
            raise error_for(self.name, result)
        return result


def _cause(error: Exception) -> str:
    """Ray's message, less its indented list of ids."""
    return " ".join(line for line in str(error).splitlines() if not line.startswith("\t"))
