"""Collectors as Ray actors: starting them, hearing from them, and replacing those that fail."""

import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from collectors.envs.adapter import Episode
from collectors.evaluation import EvaluationPlan
from collectors.support.process import pickled
from offpolicy.collection.cluster.relay import Relay
from offpolicy.collection.cluster.session import RaySession
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import SIGNAL_SECONDS, Restarts, require_same_spaces
from offpolicy.collection.interface import WAIT_SECONDS, NewsHandler
from offpolicy.collection.worker import CollectorReport, CollectorSetup, EnvInfo
from offpolicy.config.schema import Config
from offpolicy.console import warn


class RayCollection:
    def __init__(self, job: EnvSetup, config: Config, should_stop: Callable[[], bool]) -> None:
        self._job, self._config, self._should_stop = pickled(job), config.collectors, should_stop
        self._restarts = Restarts(config)
        self._assignment: CollectorSetup | None = None
        self._inbox: SimpleQueue[tuple[Relay, Any]] = SimpleQueue()
        self._relays: list[Relay] = []
        self._retired: list[Relay] = []
        self._session = RaySession(config.collectors)
        try:
            if self._session.open(should_stop):
                self._warn_if_crowded()
                for number in range(config.collectors.count):
                    self._relays.append(self._new_relay(number))
        except BaseException:
            self.close(patient=False)
            raise

    def describe(self) -> EnvInfo | None:
        while not (self._should_stop() or all(relay.ready for relay in self._relays)):
            self.wait()
        if self._should_stop():
            return None
        self._ready = self._relays[0].ready
        for relay in self._relays:
            require_same_spaces(relay.number, relay.ready, self._ready)
        return self._ready

    def start(self, assignment: CollectorSetup, on_news: NewsHandler) -> None:
        self._assignment, self._on_news = assignment, on_news
        self._first_step = assignment.pacer.env_steps
        for relay in self._relays:
            relay.assign(assignment, self._restarts.seed(relay.number, self._first_step))

    def poll(self) -> None:
        while not self._inbox.empty():
            self._hear(*self._inbox.get())

    def wait(self) -> None:
        try:
            news = self._inbox.get(timeout=WAIT_SECONDS)
        except Empty:
            for relay in self._relays:
                relay.require_answer(WAIT_SECONDS)
            return
        self._hear(*news)
        self.poll()

    def wake(self) -> None:
        for relay in self._relays:
            relay.wake()

    def evaluate(self, plan: EvaluationPlan) -> list[Episode]:
        raise AssertionError("only env.single_instance asks for this, and Ray refuses that")

    def close(self, patient: bool = True) -> None:
        relays, self._relays = self._relays + self._retired, []
        if self._assignment is not None:
            self._assignment.pacer.stop()
        for relay in relays:
            relay.stop()
        try:
            for relay in relays if patient else []:
                relay.join()
            while patient and not self._inbox.empty():
                relay, message = self._inbox.get()
                if isinstance(message, CollectorReport):
                    self._on_news(relay.number, message)
        finally:
            self._session.close()

    def _new_relay(self, number: int) -> Relay:
        return Relay(self._session.ray, number, self._job, self._config, self._inbox)

    def _hear(self, relay: Relay, message: EnvInfo | CollectorReport | Exception) -> None:
        if isinstance(message, CollectorReport):
            self._on_news(relay.number, message)
        elif isinstance(message, EnvInfo):
            relay.ready = message
            if self._assignment is not None:
                require_same_spaces(relay.number, message, self._ready)
                relay.assign(self._assignment, self._restarts.seed(relay.number, self._first_step))
        else:
            time.sleep(SIGNAL_SECONDS)
            if not self._should_stop():
                self._restarts.spend(relay.name, message)
                self._retired.append(relay)
                self._relays[relay.number] = self._new_relay(relay.number)

    def _warn_if_crowded(self) -> None:
        """No refusal, since a cluster may grow."""
        wanted = self._config.count * self._config.cpus
        if wanted > (present := self._session.ray.cluster_resources().get("CPU", 0)):
            warn(
                f"the collectors ask for {wanted:g} CPUs, and the cluster has {present:g}; waiting "
                "for more. collectors.cpus may be a fraction"
            )
