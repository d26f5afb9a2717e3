"""Collector processes: starting them, hearing from them, and replacing those that fail."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import psutil

from collectors.envs.adapter import Episode
from collectors.evaluation import EvaluationPlan
from collectors.support.process import Child, Terminated, end_children
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import (
    MIN_STARTUP_SECONDS,
    SIGNAL_SECONDS,
    Restarts,
    error_for,
    require_same_spaces,
)
from offpolicy.collection.interface import WAIT_SECONDS, NewsHandler
from offpolicy.collection.worker import (
    CollectorFailure,
    CollectorReport,
    CollectorSetup,
    EnvInfo,
    serve,
)
from offpolicy.config.schema import Config
from offpolicy.errors import TrainingError

STOP_SECONDS = 2.0
LONGEST_COUNTED_GAP = 1.0  # between two looks at a collector; more means that we were suspended


@dataclass
class CollectorProcess:
    number: int
    child: Child
    ready: EnvInfo | None = None
    heartbeat: int = -1
    silent_seconds: float = 0.0
    rung_at: int = -1  # the heartbeat at which it was last woken


class ProcessCollection:
    def __init__(self, job: EnvSetup, config: Config, should_stop: Callable[[], bool]) -> None:
        self._job, self._config, self._should_stop = job, config, should_stop
        self._assignment: CollectorSetup | None = None
        self._restarts = Restarts(config)
        self._evaluation: list[Episode] | None = None
        self._looked = time.monotonic()
        self._members: list[CollectorProcess] = []
        try:
            for number in range(config.collectors.count):
                self._members.append(CollectorProcess(number, Child(serve, job)))
        except BaseException:
            self.close(patient=False)
            raise

    def describe(self) -> EnvInfo | None:
        while not (self._should_stop() or all(member.ready for member in self._members)):
            self.wait()
        if not (self._members and all(member.ready for member in self._members)):
            return None
        self._ready = self._members[0].ready
        for member in self._members:
            require_same_spaces(member.number, member.ready, self._ready)
        return self._ready

    def start(self, assignment: CollectorSetup, on_news: NewsHandler) -> None:
        self._assignment, self._on_news = assignment, on_news
        self._first_step = assignment.pacer.env_steps
        for member in self._members:
            self._assign(member)

    def poll(self) -> None:
        self._listen(0)

    def wait(self) -> None:
        self._listen(WAIT_SECONDS)

    def wake(self) -> None:
        assert self._assignment is not None
        for member in self._members:
            heartbeat, _ = self._assignment.pacer.pulse(member.number)
            if member.ready and heartbeat != member.rung_at:  # or a stuck one's pipe would fill
                member.rung_at = heartbeat
                member.child.send(None)

    def evaluate(self, plan: EvaluationPlan) -> list[Episode]:
        self._evaluation = None
        for member in self._members[:1]:
            member.child.send(plan)
        while self._evaluation is None and not self._should_stop():
            self.wait()
        return self._evaluation or []

    def close(self, patient: bool = True) -> None:
        members, self._members = self._members, []
        try:
            if self._assignment is not None:
                self._assignment.pacer.stop()
            if patient:
                self._hear_last_news(members)
        except BaseException:
            patient = False
            raise
        finally:
            children = [member.child for member in members]
            end_children(children, patience=0.2 * patient, closing=10.0 if patient else 0.3)

    def _hear_last_news(self, members: list[CollectorProcess]) -> None:
        by_connection: dict[Any, CollectorProcess] = {
            m.child.connection: m for m in members if m.ready
        }
        for member in by_connection.values():
            member.child.send(None)
        deadline = time.monotonic() + STOP_SECONDS
        while by_connection and (left := deadline - time.monotonic()) > 0:
            for connection in wait(list(by_connection), left):
                member = by_connection[connection]
                if isinstance(message := _receive(member), CollectorReport):
                    self._on_news(member.number, message)
                elif message is None:
                    del by_connection[connection]

    def _listen(self, seconds: float) -> None:
        readable = wait([member.child.connection for member in self._members], seconds)
        gap = min(time.monotonic() - self._looked, LONGEST_COUNTED_GAP)
        self._looked = time.monotonic()
        for member in list(self._members):
            if member.child.connection in readable:
                self._read(member)
            elif member.child.process.poll() is not None and not member.child.connection.poll():
                self._replace(member, None)  # a child of its own keeps the connection open
            elif self._hangs(member, gap):
                self._replace(member, None, hung=True)

    def _read(self, member: CollectorProcess) -> None:
        while True:
            message = _receive(member)
            if message is None or isinstance(message, CollectorFailure):
                self._replace(member, message)
                return
            if isinstance(message, CollectorReport):
                self._on_news(member.number, message)
            elif isinstance(message, EnvInfo):
                member.ready, member.silent_seconds = message, 0.0
                if self._assignment is not None:
                    require_same_spaces(member.number, member.ready, self._ready)
                    self._assign(member)
            else:
                self._evaluation = message
            if not member.child.connection.poll():
                return

    def _assign(self, member: CollectorProcess) -> None:
        seed = self._restarts.seed(member.number, self._first_step)
        member.child.send((self._assignment, member.number, seed))

    def _hangs(self, member: CollectorProcess, gap: float) -> bool:
        timeout = self._config.collectors.timeout
        if timeout is None or (member.ready and self._assignment is None):
            return False
        heartbeat, idle = -1, False
        if member.ready and self._assignment:
            heartbeat, idle = self._assignment.pacer.pulse(member.number)
        if idle or heartbeat != member.heartbeat:
            member.heartbeat, member.silent_seconds = heartbeat, 0.0
            return False
        member.silent_seconds += gap
        with contextlib.suppress(psutil.Error):
            if psutil.Process(member.child.process.pid).status() == psutil.STATUS_STOPPED:
                member.silent_seconds = 0.0
        starting = heartbeat <= 0
        return member.silent_seconds > max(timeout, MIN_STARTUP_SECONDS * starting)

    def _replace(
        self, member: CollectorProcess, failure: CollectorFailure | None, hung: bool = False
    ) -> None:
        name = f"collector {member.number}"
        error = self._diagnose(name, member, failure, hung)
        end_children([member.child], patience=0.0, closing=2.0 if hung else 10.0)
        self._members.remove(member)
        if self._assignment is not None:
            self._assignment.pacer.release(member.number)
            self._assignment.pacer.reset_pulse(member.number)
        if failure is None or failure.kind is Terminated:
            time.sleep(SIGNAL_SECONDS)
        if self._should_stop():
            return
        self._restarts.spend(name, error)
        self._members.insert(
            member.number, CollectorProcess(member.number, Child(serve, self._job))
        )

    def _diagnose(
        self, name: str, member: CollectorProcess, failure: CollectorFailure | None, hung: bool
    ) -> Exception:
        if hung:
            member.child.process.terminate()  # which makes it tell where it is, if it can
            where = _receive(member) if member.child.connection.poll(STOP_SECONDS) else None
            trace = f", here:\n{where.text}" if isinstance(where, CollectorFailure) else ""
            timeout = self._config.collectors.timeout
            return TrainingError(f"{name} hung for over collectors.timeout ({timeout:g} s){trace}")
        if failure is None:
            return TrainingError(f"{name} {member.child.exit_description()}")
        if failure.kind is Terminated:
            return TrainingError(f"{name} was ended by SIGTERM (exit code 143)")
        return error_for(name, failure)


def _receive(member: CollectorProcess) -> Any:
    """The next message, or None if the collector is gone."""
    try:
        return member.child.connection.recv()
    except (EOFError, OSError):
        return None
