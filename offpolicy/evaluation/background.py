"""`eval.background`: a process of its own plays each snapshot, while the learner goes on."""

import os
import select
from collections.abc import Callable
from multiprocessing.connection import Connection

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.evaluation import EvaluationRun
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.interface import (
    Alive,
    Evaluate,
    EvaluationResult,
    Film,
    FromCollector,
    StartPlaying,
)
from offpolicy.collection.processes import ProcessTransport
from offpolicy.collection.supervisor import Supervisor
from offpolicy.collection.worker import serving
from offpolicy.evaluation.evaluator import SLICE_SECONDS

NICENESS = 5  # where cores are short, the learner and the collectors come first


class BackgroundPlayer(Supervisor):
    def __init__(self, env_setup: EnvSetup, should_stop: Callable[[], bool]) -> None:
        self._beats = 1
        super().__init__(ProcessTransport(_serve), env_setup, 1, should_stop)

    def start(self, policy: ActingPolicy, film: Film | None) -> None:
        self._tools = StartPlaying(policy, film)
        self._start_all()

    def close(self, patient: bool) -> None:
        if self._members:
            self._transport.end(0, hung=not patient or self._request is not None)

    def _name(self, number: int) -> str:
        return "evaluation"

    def _envs_for(self, number: int) -> EnvSetup:
        return self._env_setup.for_evaluation()

    def _first_message(self, number: int) -> StartPlaying:
        return self._tools

    def _pulse(self, number: int) -> tuple[int, bool]:
        return self._beats, self._request is None

    def _note(self, number: int, message: FromCollector) -> None:
        self._beats += 1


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
        while (played := run.advance(SLICE_SECONDS)) is None:
            beat()
        connection.send(EvaluationResult(played, film(request, beat) if film else b""))
