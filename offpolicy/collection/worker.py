"""A collector with its ties to the run, and the main function of a collector's process."""

import contextlib
import gc
import select
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from collectors.collector import Claim, Collector
from collectors.envs.adapter import Envs
from collectors.evaluation import EvaluationRun
from collectors.stages.clock import ask_for_real_time
from collectors.support.process import Terminated, protect_closing
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.interface import (
    CollectorReport,
    CollectorSetup,
    Evaluate,
    EvaluationResult,
    Start,
)
from offpolicy.collection.pacer import Pacer
from offpolicy.replay.buffer import ring_of
from offpolicy.tracing import Tracer

CHUNK_SECONDS = 0.05  # a slow env's rows reach the learner at least this often
WAIT_SECONDS = 0.25
FENCE_SECONDS = 0.002


class RunTies:
    """One collector's pacer and sink. It shows the supervisor that the collector is alive."""

    def __init__(self, setup: CollectorSetup, number: int) -> None:
        self._buffer, self._fence, self._pacer = setup.buffer, setup.fence, setup.pacer
        self._ring, self._number = ring_of(setup.buffer), number

    def beat(self, idle: bool = False) -> None:
        self._pacer.beat(self._number, idle)

    def claim(self, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim:
        self.beat(idle=True)
        claim = self._pacer.claim(self._number, num_envs, max_steps, ignore_limit)
        self.beat()
        return claim

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        self.beat(idle=True)
        yield
        self.beat()

    def release(self, unstored: int) -> None:
        self._pacer.release(self._number, unstored)

    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        self.beat(idle=True)
        ring, count = self._ring, len(rows["rewards"])
        while True:
            with ring.lock.held(wait) as held:
                if held and not self._fence.blocks(ring.oldest_after(count)):
                    self._buffer.add(**rows)
                    return True
            if not wait:
                return False
            time.sleep(FENCE_SECONDS)  # without the lock, which the checkpoint needs

    def end_episodes(self, env_ids: np.ndarray) -> None:
        self.beat(idle=True)
        self._buffer.end_episodes(env_ids)


class CollectorWorker:
    def __init__(self, envs: Envs, start: Start) -> None:
        setup = start.setup
        self._envs, self._policy = envs, setup.policy
        self._ties = ties = RunTies(setup, start.number)
        if setup.patient_resets:
            envs.around_reset = ties.unwatched
        self._collector = Collector(
            envs, setup.policy, setup.board, ties, ties, setup.options, start.seed, start.env_states
        )
        self.collect, self.flush = self._collector.collect, self._collector.flush
        self._tracer = Tracer(f"collector {start.number}")
        if setup.trace:
            self._tracer.wrap(envs, "step", "env/step")
            self._tracer.wrap(self._collector, "act", "policy")
            self._tracer.wrap(setup.buffer, "add", "replay/add")
            self._tracer.wrap(self, "wait", "waiting")

    @property
    def may_wait(self) -> bool:
        return self._collector.may_wait

    def wait(self, connection: Connection) -> None:
        self._ties.beat(idle=True)
        start = time.monotonic()
        connection.poll(WAIT_SECONDS)
        self._collector.report.waited += time.monotonic() - start

    def take_report(self, last: bool = False) -> CollectorReport:
        return CollectorReport(self._collector.take_report(last), self._tracer.take())

    def begin_evaluation(self, request: Evaluate) -> None:
        """On the collector's own envs."""
        self._collector.cut_episodes()
        self._policy.load(request.weights)
        self._evaluation = EvaluationRun(self._envs, self._policy, request.plan)

    def advance_evaluation(self) -> EvaluationResult | None:
        self._ties.beat()
        if (played := self._evaluation.advance(CHUNK_SECONDS)) is None:
            return None
        self._collector.restart()
        return EvaluationResult(played)


def serve(connection: Connection, env_setup: EnvSetup) -> None:
    """Build the envs, report their spaces, and collect until told to stop."""
    with serving(connection, env_setup) as envs:
        if isinstance(start := connection.recv(), Start):
            if env_setup.config.env.control_hz:
                ask_for_real_time()
            _collect(connection, CollectorWorker(envs, start), start.setup.pacer)


@contextlib.contextmanager
def serving(connection: Connection, env_setup: EnvSetup) -> Iterator[Envs]:
    """A process's envs. The parent is told their spaces, and of any failure."""
    envs = None
    try:
        envs = env_setup.build(own_process=True)
        connection.send(env_setup.describe(envs))
        yield envs
    except (Exception, Terminated) as error:
        protect_closing()
        with contextlib.suppress(OSError):
            connection.send(CollectorFailure.of(error))
        sys.exit(143 if isinstance(error, Terminated) else 1)
    finally:
        protect_closing()
        if envs is not None:
            envs.close()


def _collect(connection: Connection, worker: CollectorWorker, pacer: Pacer) -> None:
    request: Evaluate | None = None
    incoming, outgoing = select.poll(), select.poll()
    incoming.register(connection, select.POLLIN)
    outgoing.register(connection, select.POLLOUT)

    def chunk_is_due() -> bool:
        return time.monotonic() > deadline

    gc.freeze()  # a full collection of what is imported would stall a robot for several steps
    while not pacer.stopped:
        while incoming.poll(0):
            if isinstance(message := connection.recv(), Evaluate):
                request = message
        if request and (worker.may_wait or pacer.collection_over):
            worker.begin_evaluation(request)
            request = None
            while not pacer.stopped:
                if result := worker.advance_evaluation():
                    connection.send(result)
                    break
        deadline = time.monotonic() + CHUNK_SECONDS
        if not worker.collect(chunk_is_due):
            worker.wait(connection)
        if outgoing.poll(0):  # if the learner is too busy to read, the report keeps
            connection.send(worker.take_report())
    worker.flush()
    connection.send(worker.take_report(last=True))
