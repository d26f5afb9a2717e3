"""Collectors that run outside the learner's process."""

from collections.abc import Callable

from collectors.envs.adapter import Envs
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.env_states import EnvStates
from offpolicy.collection.interface import (
    WAIT_SECONDS,
    CollectorReport,
    CollectorSetup,
    FromCollector,
    ReportHandler,
    Start,
    Wake,
)
from offpolicy.collection.seeds import COLLECTOR_SEED, seed_for
from offpolicy.collection.supervisor import Supervisor, Transport


class SupervisedCollection(Supervisor):
    local_envs: Envs | None = None

    def __init__(
        self, transport: Transport, env_setup: EnvSetup, should_stop: Callable[[], bool]
    ) -> None:
        super().__init__(transport, env_setup, env_setup.config.collectors.count, should_stop)

    def start(self, setup: CollectorSetup, on_report: ReportHandler, states: EnvStates) -> None:
        self._setup, self._on_report, self._states = setup, on_report, states
        self._first_step = setup.pacer.env_steps
        self._start_all()

    def poll(self) -> None:
        self._listen(0)

    def wait(self) -> None:
        self._listen(WAIT_SECONDS)

    def wake(self) -> None:
        for number, health in self._members.items():
            heartbeat, _ = self._pulse(number)
            if health.info and heartbeat != health.woken_at:  # or a stuck one's pipe would fill
                health.woken_at = heartbeat
                self._transport.send(number, Wake())

    def close(self, patient: bool = True) -> None:
        self._members = {}
        if self._started:
            self._setup.pacer.stop()
        for number, report in self._transport.close(patient):
            self._on_report(number, report)

    def _name(self, number: int) -> str:
        return f"collector {number}"

    def _envs_for(self, number: int) -> EnvSetup:
        return self._env_setup.reseeded(self._restarts).for_collector(number)

    def _first_message(self, number: int) -> Start:
        # Each restart changes the seeds, so no episode repeats.
        numbers = number, self._first_step, self._restarts
        seed = seed_for(self._env_setup.config.seed, COLLECTOR_SEED, *numbers)
        return Start(self._setup, number, seed, self._states.of(number))

    def _pulse(self, number: int) -> tuple[int, bool]:
        return self._setup.pacer.pulse(number)

    def _note(self, number: int, message: FromCollector) -> None:
        assert isinstance(message, CollectorReport)
        self._on_report(number, message)

    def _note_loss(self, number: int) -> None:
        if self._started:
            self._setup.pacer.release(number)
            self._setup.pacer.reset_pulse(number)
