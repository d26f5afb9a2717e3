"""Readiness, restarts and hangs of the processes that hold envs, over any transport."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from collectors.errors import UnusableEnvError
from collectors.support.signals import SIGNAL_SECONDS
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import BadValueError, CollectorFailure
from offpolicy.collection.interface import (
    WAIT_SECONDS,
    CollectorReport,
    EnvInfo,
    Evaluate,
    EvaluationResult,
    FromCollector,
    ToCollector,
)
from offpolicy.console import warn

MIN_STARTUP_SECONDS = 20.0  # a short timeout is meant for steps, not for importing a simulator
MAX_COUNTED_GAP = 1.0  # between two looks at a process; more means that we were suspended


class Transport(Protocol):
    """Runs processes somewhere, and carries their messages. They are known by their numbers."""

    def launch(self, number: int, env_setup: EnvSetup) -> None: ...

    def send(self, number: int, message: ToCollector) -> None: ...

    def receive(self, seconds: float) -> list[tuple[int, FromCollector]]:
        """All that has come, after waiting so long at most. A death comes as a failure."""

    def is_suspended(self, number: int) -> bool: ...

    def describe_hang(self, number: int, too_long: str) -> CollectorFailure:
        """`too_long` is a phrase such as "for over 3 s"."""

    def end(self, number: int, hung: bool) -> None:
        """Once this returns, it writes no more, and its number may be launched again."""

    def close(self, patient: bool) -> list[tuple[int, CollectorReport]]:
        """End them all. If `patient`, they may finish their chunks and send last reports."""


@dataclass
class Health:
    info: EnvInfo | None = None
    heartbeat: int = -1
    silent_seconds: float = 0.0
    woken_at: int = -1  # the heartbeat at which it was last woken


class Supervisor:
    """A subclass says what the processes are for. The first of them plays evaluations."""

    def __init__(
        self, transport: Transport, env_setup: EnvSetup, count: int, should_stop: Callable[[], bool]
    ) -> None:
        self._transport, self._env_setup, self._should_stop = transport, env_setup, should_stop
        self._settings, self._count = env_setup.config.collectors, count
        self._members: dict[int, Health] = {}
        self._started = False
        self._request: Evaluate | None = None  # kept until it is answered, for a replacement
        self._result: EvaluationResult | None = None
        self._restarts = 0
        self._looked = time.monotonic()
        try:
            for number in range(0 if should_stop() else count):
                self._launch(number)
        except BaseException:
            transport.close(patient=False)
            raise

    def describe(self) -> EnvInfo | None:
        """The envs' spaces, or None if the run was stopped before they were built."""
        while not (self._should_stop() or self._all_ready()):
            self._listen(WAIT_SECONDS)
        if not self._all_ready():
            return None
        self._info = self._members[0].info
        for number in self._members:
            self._require_same_spaces(number)
        return self._info

    def submit_evaluation(self, request: Evaluate) -> None:
        self._request, self._result = request, None
        if 0 in self._members and self._members[0].info:
            self._members[0].silent_seconds = 0.0
            self._transport.send(0, request)

    def poll_evaluation(self, wait: bool) -> EvaluationResult | None:
        if self._result is None:
            self._listen(WAIT_SECONDS * wait)
        return self._result

    def _name(self, number: int) -> str:
        raise NotImplementedError

    def _envs_for(self, number: int) -> EnvSetup:
        raise NotImplementedError

    def _first_message(self, number: int) -> ToCollector:
        raise NotImplementedError

    def _pulse(self, number: int) -> tuple[int, bool]:
        """A count that rises while it works, and whether it is idle and needs none."""
        raise NotImplementedError

    def _note(self, number: int, message: FromCollector) -> None:
        raise NotImplementedError

    def _note_loss(self, number: int) -> None:
        pass

    def _start_all(self) -> None:
        self._started = True
        for number in [number for number, health in self._members.items() if health.info]:
            self._start(number)

    def _start(self, number: int) -> None:
        self._transport.send(number, self._first_message(number))
        if number == 0 and self._request is not None:
            self._transport.send(0, self._request)

    def _launch(self, number: int) -> None:
        self._transport.launch(number, self._envs_for(number))
        self._members[number] = Health()

    def _all_ready(self) -> bool:
        return sum(bool(health.info) for health in self._members.values()) == self._count

    def _listen(self, seconds: float) -> None:
        messages = self._transport.receive(seconds)
        gap = min(time.monotonic() - self._looked, MAX_COUNTED_GAP)
        self._looked = time.monotonic()
        for number, message in messages:
            self._handle(number, message)
        for number in self._members.keys() - {number for number, _ in messages}:
            if self._hangs(number, gap):
                too_long = f"for over collectors.timeout ({self._settings.timeout:g} s)"
                self._replace(number, self._transport.describe_hang(number, too_long), hung=True)

    def _handle(self, number: int, message: FromCollector) -> None:
        match message:
            case EvaluationResult():
                self._request, self._result = None, message
            case CollectorFailure():
                self._replace(number, message, hung=False)
            case EnvInfo():
                self._members[number] = Health(message)
                if self._started:
                    self._require_same_spaces(number)
                    self._start(number)
            case _:
                self._note(number, message)

    def _require_same_spaces(self, number: int) -> None:
        info, first = self._members[number].info, self._info
        if info and first and (info.spaces, info.num_envs) != (first.spaces, first.num_envs):
            raise UnusableEnvError(
                f"{self._name(number)} has {info.num_envs} envs with {info.spaces}, but "
                f"{self._name(0)} has {first.num_envs} with {first.spaces}. Make the spaces the "
                "same each time"
            )

    def _hangs(self, number: int, gap: float) -> bool:
        health, timeout = self._members[number], self._settings.timeout
        if timeout is None or (health.info and not self._started):
            return False
        heartbeat, idle = self._pulse(number) if health.info else (-1, False)
        if idle or heartbeat != health.heartbeat or self._transport.is_suspended(number):
            health.heartbeat, health.silent_seconds = heartbeat, 0.0
            return False
        health.silent_seconds += gap
        starting = heartbeat <= 0
        return health.silent_seconds > max(timeout, MIN_STARTUP_SECONDS * starting)

    def _replace(self, number: int, failure: CollectorFailure, hung: bool) -> None:
        self._transport.end(number, hung)
        del self._members[number]
        self._note_loss(number)
        time.sleep(SIGNAL_SECONDS)
        if self._should_stop():
            return
        name, allowed = self._name(number), self._settings.restarts
        error = failure.as_error(name)
        if self._restarts >= allowed or isinstance(error, UnusableEnvError | BadValueError):
            raise error
        self._restarts += 1
        warn(f"{error}\nrestarting {name} ({self._restarts} of collectors.restarts={allowed})")
        self._launch(number)
