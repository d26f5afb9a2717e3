"""`eval.background`: a process of its own plays each snapshot, while the learner goes on."""

import os
import select
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.errors import UnusableEnvError
from collectors.evaluation import EvaluationRun
from collectors.support.machine import usable_cores
from collectors.support.process import WithSearchPath
from collectors.support.signals import SIGNAL_SECONDS
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import BadValueError, CollectorFailure
from offpolicy.collection.interface import Alive, EnvInfo, Evaluate, EvaluationResult
from offpolicy.collection.processes import CLOSE_SECONDS, STOP_SECONDS, CollectorProcess
from offpolicy.collection.supervisor import MAX_COUNTED_GAP, MIN_STARTUP_SECONDS, WAIT_SECONDS
from offpolicy.collection.worker import serving
from offpolicy.config.schema import Config, run_length
from offpolicy.config.simulators import evaluation_borrows
from offpolicy.console import warn
from offpolicy.evaluation.evaluator import SLICE_SECONDS, Evaluation, Film, Plans, PolicySnapshot

NICENESS = 5  # where cores are short, the learner and the collectors come first


def evaluates_in_background(config: Config) -> bool:
    if not config.eval.episodes or evaluation_borrows(config):
        return False
    if config.eval.background != "auto":
        return bool(config.eval.background)
    overlaps = 0 < config.eval.every < run_length(config)
    return overlaps and config.collectors.count > 0 and usable_cores() > 1


class BackgroundEvaluator:
    """Its process is watched as a collector is, by `collectors.timeout` and `.restarts`."""

    in_background = True

    def __init__(self, env_setup: EnvSetup, should_stop: Callable[[], bool]) -> None:
        self._env_setup, self._should_stop = env_setup.for_evaluation(), should_stop
        self._collectors = env_setup.config.collectors
        self._snapshot: PolicySnapshot | None = None
        self._info: EnvInfo | None = None
        self._restarts = 0
        self._launch()

    def describe(self) -> EnvInfo | None:
        """The envs' spaces, or None if the run was stopped before they were built."""
        while self._info is None and not self._should_stop():
            self.poll(wait=True)
        return self._info

    def start(self, policy: ActingPolicy, plans: Plans, film: Film | None) -> None:
        self._tools, self._plans = WithSearchPath((policy, film)), plans
        if self._info is not None:  # otherwise the run is stopping
            self._process.send(self._tools)

    def submit(self, snapshot: PolicySnapshot) -> None:
        self._snapshot = snapshot
        self._note_life()
        if self._info is not None:
            self._process.send(Evaluate(snapshot.weights, self._plans(snapshot.step)))

    def poll(self, wait: bool) -> Evaluation | None:
        process = self._process
        if process.connection.closed:  # it went with the signal that is stopping the run
            return None
        process.connection.poll(WAIT_SECONDS * wait)
        for message in process.read():
            self._note_life()
            match message, self._snapshot:
                case EvaluationResult(episodes, clip), PolicySnapshot() as snapshot:
                    self._snapshot = None
                    return Evaluation(snapshot, episodes, clip)
                case EnvInfo() as info, snapshot:
                    self._info = info
                    if snapshot is not None:  # this process replaces one that was playing it
                        process.send(self._tools)
                        self.submit(snapshot)
                case CollectorFailure() as failure, _:
                    self._replace(failure, CLOSE_SECONDS)
                    return None
        if self._hangs():
            too_long = f"for over collectors.timeout ({self._collectors.timeout:g} s)"
            self._replace(process.describe_hang(too_long), STOP_SECONDS)
        return None

    def close(self, patient: bool) -> None:
        self._process.end(CLOSE_SECONDS if patient and self._snapshot is None else STOP_SECONDS)

    def _launch(self) -> None:
        self._process = CollectorProcess(_serve, self._env_setup)
        self._info = None
        self._note_life()

    def _note_life(self) -> None:
        self._silent_seconds, self._looked = 0.0, time.monotonic()

    def _hangs(self) -> bool:
        gap, self._looked = time.monotonic() - self._looked, time.monotonic()
        self._silent_seconds += min(gap, MAX_COUNTED_GAP)
        timeout, starting = self._collectors.timeout, self._info is None
        if timeout is None or self._silent_seconds <= max(timeout, MIN_STARTUP_SECONDS * starting):
            return False
        self._note_life()
        return not self._process.is_suspended()

    def _replace(self, failure: CollectorFailure, closing: float) -> None:
        self._process.end(closing)
        time.sleep(SIGNAL_SECONDS)
        if self._should_stop():
            return
        error, allowed = failure.as_error("evaluation"), self._collectors.restarts
        if self._restarts >= allowed or isinstance(error, UnusableEnvError | BadValueError):
            raise error
        self._restarts += 1
        warn(f"{error}\nrestarting evaluation ({self._restarts} of collectors.restarts={allowed})")
        self._launch()


def _serve(connection: Connection, env_setup: EnvSetup) -> None:
    with serving(connection, env_setup) as envs:
        os.nice(NICENESS)
        _play_requests(connection, envs, *connection.recv())


def _play_requests(
    connection: Connection, envs: Envs, policy: ActingPolicy, film: Film | None
) -> None:
    outgoing = select.poll()
    outgoing.register(connection, select.POLLOUT)

    def beat() -> bool:
        """It serves as a `should_stop` that never says yes."""
        if outgoing.poll(0):  # a busy learner does not read, and must not hold us up
            connection.send(Alive())
        return False

    while True:
        request: Evaluate = connection.recv()
        policy.load(request.weights)
        run = EvaluationRun(envs, policy, request.plan)
        while (episodes := run.advance(SLICE_SECONDS)) is None:
            beat()
        connection.send(EvaluationResult(episodes, film(request, beat) if film else b""))
