"""Readiness, restarts and hangs of collectors, over any transport."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from collectors.envs.adapter import Envs
from collectors.envs.episodes import Episode
from collectors.errors import UnusableEnvError
from collectors.support.signals import SIGNAL_SECONDS
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import BadValueError, CollectorFailure
from offpolicy.collection.interface import (
    CollectorReport,
    CollectorSetup,
    EnvInfo,
    Evaluate,
    EvaluationResult,
    FromCollector,
    ReportHandler,
    Start,
    ToCollector,
    Wake,
)
from offpolicy.collection.seeds import COLLECTOR_SEED, seed_for
from offpolicy.console import warn

WAIT_SECONDS = 0.1
MIN_STARTUP_SECONDS = 20.0  # a short timeout is meant for steps, not for importing a simulator
MAX_COUNTED_GAP = 1.0  # between two looks at a collector; more means that we were suspended


class Transport(Protocol):
    """Runs collectors somewhere, and carries their messages. They are known by their numbers."""

    def launch(self, number: int, env_setup: EnvSetup) -> None: ...

    def send(self, number: int, message: ToCollector) -> None: ...

    def receive(self, seconds: float) -> list[tuple[int, FromCollector]]:
        """All that has come, after waiting so long at most. A death comes as a failure."""

    def is_suspended(self, number: int) -> bool: ...

    def describe_hang(self, number: int, too_long: str) -> CollectorFailure:
        """`too_long` is a phrase such as "for over 3 s"."""

    def end(self, number: int, hung: bool) -> None:
        """Once this returns, the collector writes no more, and its number may be launched again."""

    def close(self, patient: bool) -> list[tuple[int, CollectorReport]]:
        """End them all. If `patient`, they may finish their chunks and send last reports."""


@dataclass
class CollectorHealth:
    info: EnvInfo | None = None
    heartbeat: int = -1
    silent_seconds: float = 0.0
    woken_at: int = -1  # the heartbeat at which it was last woken


class Supervisor:
    """A `Collection` whose collectors run outside the learner's process."""

    local_envs: Envs | None = None

    def __init__(
        self, transport: Transport, env_setup: EnvSetup, should_stop: Callable[[], bool]
    ) -> None:
        self._transport, self._env_setup, self._should_stop = transport, env_setup, should_stop
        self._config = config = env_setup.config
        self._collectors: dict[int, CollectorHealth] = {}
        self._setup: CollectorSetup | None = None
        self._request: Evaluate | None = None  # kept until it is answered, for a replacement
        self._evaluation: list[Episode] | None = None
        self._restarts = 0
        self._looked = time.monotonic()
        try:
            for number in range(0 if should_stop() else config.collectors.count):
                self._launch(number)
        except BaseException:
            self.close(patient=False)
            raise

    def describe(self) -> EnvInfo | None:
        while not (self._should_stop() or self._all_ready()):
            self.wait()
        if not self._all_ready():
            return None
        self._info = self._collectors[0].info
        for number in self._collectors:
            self._require_same_spaces(number)
        return self._info

    def start(self, setup: CollectorSetup, on_report: ReportHandler) -> None:
        self._setup, self._on_report = setup, on_report
        self._first_step = setup.pacer.env_steps
        for number in self._collectors:
            self._start(number, setup)

    def poll(self) -> None:
        self._listen(0)

    def wait(self) -> None:
        self._listen(WAIT_SECONDS)

    def wake(self) -> None:
        assert self._setup is not None
        for number, health in self._collectors.items():
            heartbeat, _ = self._setup.pacer.pulse(number)
            if health.info and heartbeat != health.woken_at:  # or a stuck one's pipe would fill
                health.woken_at = heartbeat
                self._transport.send(number, Wake())

    def submit_evaluation(self, request: Evaluate) -> None:
        self._request, self._evaluation = request, None
        if 0 in self._collectors and self._collectors[0].info:
            self._transport.send(0, request)

    def poll_evaluation(self) -> list[Episode] | None:
        if self._evaluation is None:
            self.wait()
        return self._evaluation

    def close(self, patient: bool = True) -> None:
        self._collectors = {}
        if self._setup is not None:
            self._setup.pacer.stop()
        for number, report in self._transport.close(patient):
            self._on_report(number, report)

    def _launch(self, number: int) -> None:
        self._transport.launch(
            number, self._env_setup.reseeded(self._restarts).for_collector(number)
        )
        self._collectors[number] = CollectorHealth()

    def _all_ready(self) -> bool:
        ready = [health for health in self._collectors.values() if health.info]
        return len(ready) == self._config.collectors.count

    def _start(self, number: int, setup: CollectorSetup) -> None:
        # Each restart changes the seeds, so no episode repeats.
        seed = seed_for(self._config.seed, COLLECTOR_SEED, number, self._first_step, self._restarts)
        self._transport.send(number, Start(setup, number, seed))
        if number == 0 and self._request is not None:
            self._transport.send(0, self._request)

    def _listen(self, seconds: float) -> None:
        messages = self._transport.receive(seconds)
        gap = min(time.monotonic() - self._looked, MAX_COUNTED_GAP)
        self._looked = time.monotonic()
        for number, message in messages:
            self._handle(number, message)
        for number in self._collectors.keys() - {number for number, _ in messages}:
            if self._hangs(number, gap):
                too_long = f"for over collectors.timeout ({self._config.collectors.timeout:g} s)"
                self._replace(number, self._transport.describe_hang(number, too_long), hung=True)

    def _handle(self, number: int, message: FromCollector) -> None:
        match message:
            case CollectorReport():
                self._on_report(number, message)
            case EvaluationResult(episodes):
                self._request, self._evaluation = None, episodes
            case CollectorFailure():
                self._replace(number, message, hung=False)
            case EnvInfo():
                self._collectors[number] = CollectorHealth(message)
                if self._setup is not None:
                    self._require_same_spaces(number)
                    self._start(number, self._setup)

    def _require_same_spaces(self, number: int) -> None:
        info, first = self._collectors[number].info, self._info
        if info and first and (info.spaces, info.num_envs) != (first.spaces, first.num_envs):
            raise UnusableEnvError(
                f"collector {number} has {info.num_envs} envs with {info.spaces}, but collector 0 "
                f"has {first.num_envs} with {first.spaces}. Make the spaces the same each time"
            )

    def _hangs(self, number: int, gap: float) -> bool:
        health, timeout = self._collectors[number], self._config.collectors.timeout
        if timeout is None or (health.info and self._setup is None):
            return False
        heartbeat, idle = -1, False
        if health.info and self._setup:
            heartbeat, idle = self._setup.pacer.pulse(number)
        if idle or heartbeat != health.heartbeat or self._transport.is_suspended(number):
            health.heartbeat, health.silent_seconds = heartbeat, 0.0
            return False
        health.silent_seconds += gap
        starting = heartbeat <= 0
        return health.silent_seconds > max(timeout, MIN_STARTUP_SECONDS * starting)

    def _replace(self, number: int, failure: CollectorFailure, hung: bool) -> None:
        self._transport.end(number, hung)
        del self._collectors[number]
        if self._setup is not None:
            self._setup.pacer.release(number)
            self._setup.pacer.reset_pulse(number)
        time.sleep(SIGNAL_SECONDS)
        if self._should_stop():
            return
        name, allowed = f"collector {number}", self._config.collectors.restarts
        error = failure.as_error(name)
        if self._restarts >= allowed or isinstance(error, UnusableEnvError | BadValueError):
            raise error
        self._restarts += 1
        warn(f"{error}\nrestarting {name} ({self._restarts} of collectors.restarts={allowed})")
        self._launch(number)
