"""A thread that stands in for one actor at the pacer, the weights board and the replay."""

import contextlib
import pickle
import threading
import time
from queue import SimpleQueue
from typing import Any

import cloudpickle

from collectors.support.process import WithSearchPath
from offpolicy.collection.cluster.actor import RemoteCollector
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.interface import CollectorReport, EnvInfo, Start, ToCollector
from offpolicy.collection.worker import WAIT_SECONDS, RunTies
from offpolicy.errors import TrainingError

CLOSE_SECONDS = 2.0
JOIN_SECONDS = 5.0
PLACEMENTS = 3


class _StoppedError(Exception):
    pass


class _FailedError(Exception):
    """Its argument is a `CollectorFailure`."""


class Relay:
    """Puts itself into `inbox` with each message that a collector's process would send."""

    def __init__(
        self, ray: Any, number: int, env_setup: bytes, cpus: float, inbox: SimpleQueue
    ) -> None:
        self.number = number
        self._ray, self._env_setup, self._cpus, self._inbox = ray, env_setup, cpus, inbox
        self._start: Start | None = None
        self._woken, self._stopping = threading.Event(), False
        self._actor: Any = None
        self._placed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, message: ToCollector) -> None:
        """Never an evaluation: a config that would borrow an actor's envs is refused."""
        if isinstance(message, Start):
            # Handles of its own, as a process has: its envs' episodes are no other collector's.
            self._start = pickle.loads(cloudpickle.dumps(message))
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()

    def join(self) -> None:
        self._thread.join(JOIN_SECONDS)  # without a head node, Ray's calls may never return

    def describe_delay(self) -> str:
        if self._actor is None:  # a restart would get no answer either
            raise TrainingError("the Ray cluster's head node does not answer; resume once it does")
        if self._placed:
            return "hung"
        return (
            f"got no place in the cluster, where it asks for {self._cpus:g} CPUs (lower "
            "collectors.cpus or collectors.count, or add nodes),"
        )

    def _run(self) -> None:
        try:
            self._await_place()
            info = self._result(self._actor.build.remote(self._env_setup))
            self._inbox.put((self, info))
            while self._start is None:
                self._sleep()
            self._collect(self._start, info)
        except _StoppedError:
            pass
        except _FailedError as error:
            self._inbox.put((self, error.args[0]))
        except Exception as error:
            self._inbox.put((self, CollectorFailure.of(error)))
        with contextlib.suppress(Exception):
            self._ray.get(self._actor.close.remote(), timeout=CLOSE_SECONDS)
        with contextlib.suppress(Exception):
            self._ray.kill(self._actor)

    def _collect(self, start: Start, info: EnvInfo) -> None:
        setup, ties = start.setup, RunTies(start.setup, self.number)
        orders = WithSearchPath((setup.policy, setup.options, start.seed, start.env_states))
        self._result(self._actor.start.remote(pickle.dumps(orders)))
        version, waited = 0, 0.0
        while not self._stopping:
            claim = ties.claim(info.num_envs, setup.options.rollout_len, ignore_limit=False)
            if not claim.vector_steps:
                ties.beat(idle=True)
                waited += self._sleep()
                continue
            try:
                if weights := setup.board.newer_than(version):
                    version = weights[0]
                chunk = self._result(self._actor.collect.remote(claim, weights))
                for rows in chunk.pieces:
                    ties.add(rows, wait=True)
                for env_ids in chunk.cut:
                    ties.end_episodes(env_ids)
            finally:
                ties.release(unstored=0)
            chunk.report.waited, waited = waited, 0.0
            self._inbox.put((self, CollectorReport(chunk.report, [])))

    def _sleep(self) -> float:
        start = time.monotonic()
        self._woken.wait(WAIT_SECONDS)
        self._woken.clear()
        if self._stopping:
            raise _StoppedError
        return time.monotonic() - start

    def _await_place(self) -> None:
        """Ray may choose a node whose death it has not noticed yet. That costs no restart."""
        options = {"num_cpus": self._cpus, "scheduling_strategy": "SPREAD"}
        for attempt in range(1, PLACEMENTS + 1):
            self._actor = self._ray.remote(**options)(RemoteCollector).remote()
            try:
                self._result(self._actor.__ray_ready__.remote())
                self._placed = True
                return
            except _FailedError:
                if attempt == PLACEMENTS:
                    raise

    def _result(self, call: Any) -> Any:
        """It waits until the relay is stopped, as the supervisor does with one that hangs."""
        while True:
            try:
                result = self._ray.get(call, timeout=WAIT_SECONDS)
                break
            except self._ray.exceptions.GetTimeoutError:
                if self._stopping:
                    raise _StoppedError from None
            except self._ray.exceptions.RayError as error:
                result = CollectorFailure("lost", f"was lost: {_cause(error)}")
                break
        if isinstance(result, CollectorFailure):
            raise _FailedError(result)
        return result


def _cause(error: Exception) -> str:
    """Ray's message, less its indented list of ids."""
    return " ".join(line for line in str(error).splitlines() if not line.startswith("\t"))
