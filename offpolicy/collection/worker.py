"""A collector with its ties to the run, and the main function of a collector's process."""

import contextlib
import select
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from collectors.collector import ActingPolicy, Claim, Collector, CollectorOptions, Report
from collectors.envs.adapter import Envs, Episode
from collectors.envs.spaces import Spaces
from collectors.errors import NotFiniteError, UnusableEnvError
from collectors.evaluation import EvaluationPlan, evaluate
from collectors.support.process import Terminated, protect_closing
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.pacer import Pacer
from offpolicy.replay.buffer import ReplayBuffer
from offpolicy.shared.weights import WeightsBoard
from offpolicy.tracing import Slice, Tracer

CHUNK_SECONDS = 0.05  # a slow env's rows reach the learner at least this often
WAIT_SECONDS = 0.25


@dataclass(frozen=True)
class CollectorSetup:
    buffer: ReplayBuffer
    pacer: Pacer
    board: WeightsBoard
    policy: ActingPolicy
    options: CollectorOptions
    trace: bool


class EnvInfo(NamedTuple):
    spaces: Spaces
    num_envs: int


class CollectorReport(NamedTuple):
    report: Report
    slices: list[Slice]


class CollectorFailure(NamedTuple):
    kind: type[BaseException]  # UnusableEnvError, NotFiniteError, Terminated or Exception
    text: str

    @staticmethod
    def of(error: BaseException) -> "CollectorFailure":
        for kind in (UnusableEnvError, NotFiniteError):
            if isinstance(error, kind):
                return CollectorFailure(kind, str(error))
        text = "".join(traceback.format_exception(error)).rstrip()
        return CollectorFailure(Terminated if isinstance(error, Terminated) else Exception, text)


class Worker:
    """Serves its collector as sink and pacer, and shows the learner that it is alive."""

    def __init__(self, envs: Envs, assignment: CollectorSetup, number: int, seed: int) -> None:
        self._assignment, self._pacer, self._number = assignment, assignment.pacer, number
        self.tracer = Tracer(f"collector {number}")
        self.collector = Collector(
            envs, assignment.policy, assignment.board, self, self, assignment.options, seed
        )
        if assignment.trace:
            self.tracer.wrap(envs, "step", "env/step")
            self.tracer.wrap(self.collector, "act", "policy")
            self.tracer.wrap(assignment.buffer, "add", "replay/add")
            self.tracer.wrap(self, "wait", "waiting")

    def claim(self, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim:
        self._pacer.beat(self._number, idle=True)
        claim = self._pacer.claim(self._number, num_envs, max_steps, ignore_limit)
        self._pacer.beat(self._number)
        return claim

    def release(self) -> None:
        self._pacer.release(self._number)

    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        self._pacer.beat(self._number, idle=True)
        with self._pacer.ring.lock.held(wait) as held:
            if held:
                self._assignment.buffer.add(**rows)
        return held

    def wait(self, connection: Connection) -> None:
        self._pacer.beat(self._number, idle=True)
        start = time.monotonic()
        connection.poll(WAIT_SECONDS)
        self.collector.report.waited += time.monotonic() - start

    def take_news(self) -> CollectorReport:
        report, self.collector.report = self.collector.report, Report()
        return CollectorReport(report, self.tracer.take())

    def evaluate(self, plan: EvaluationPlan, should_stop: Callable[[], bool]) -> list[Episode]:
        """Play on the collector's own env, which must be between episodes."""

        def check_in() -> bool:
            self._pacer.beat(self._number)
            return should_stop()

        self.collector.refresh_weights()
        episodes = evaluate(self.collector.envs, self.collector.policy, plan, check_in)
        self.collector.restart()
        return episodes


def serve(connection: Connection, job: EnvSetup) -> None:
    """Build the envs, report their spaces, and collect until told to stop."""
    envs = None
    try:
        envs = job.build()
        connection.send(EnvInfo(envs.spaces, envs.count))
        if (orders := connection.recv()) is not None:
            assignment, number, seed = orders
            _collect(connection, Worker(envs, assignment, number, seed), assignment.pacer)
    except (Exception, Terminated) as error:
        protect_closing()
        with contextlib.suppress(OSError):
            connection.send(CollectorFailure.of(error))
        sys.exit(143 if isinstance(error, Terminated) else 1)
    finally:
        protect_closing()
        if envs is not None:
            envs.close()


def _collect(connection: Connection, worker: Worker, pacer: Pacer) -> None:
    collector = worker.collector
    plan: EvaluationPlan | None = None
    incoming, outgoing = select.poll(), select.poll()
    incoming.register(connection, select.POLLIN)
    outgoing.register(connection, select.POLLOUT)

    def chunk_is_due() -> bool:
        return time.monotonic() > deadline

    while not pacer.stopped:
        while incoming.poll(0):
            plan = connection.recv() or plan  # None only wakes us
        if plan and (collector.may_wait or pacer.collection_over):
            connection.send(worker.evaluate(plan, lambda: pacer.stopped))
            plan = None
        deadline = time.monotonic() + CHUNK_SECONDS
        if not collector.collect(chunk_is_due):
            worker.wait(connection)
        if outgoing.poll(0):  # if the learner is too busy to read, the news keep
            connection.send(worker.take_news())
    collector.flush()
    connection.send(worker.take_news())
