"""The supervisor's transport for collectors that are Ray actors."""

import contextlib
import pickle
from collections.abc import Callable
from queue import Empty, SimpleQueue

from collectors.support.process import WithSearchPath
from offpolicy.collection.cluster.relay import Relay
from offpolicy.collection.cluster.session import RaySession
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.interface import CollectorReport, FromCollector, ToCollector
from offpolicy.config.schema import CollectorsConfig
from offpolicy.console import warn


class RayTransport:
    def __init__(self, config: CollectorsConfig, should_stop: Callable[[], bool]) -> None:
        self._config = config
        self._inbox: SimpleQueue[tuple[Relay, FromCollector]] = SimpleQueue()
        self._relays: dict[int, Relay] = {}
        self._session = RaySession(config)
        try:
            if self._session.open(should_stop):
                self._warn_if_crowded()
        except BaseException:
            self._session.close()
            raise

    def launch(self, number: int, env_setup: EnvSetup) -> None:
        ray, cpus = self._session.ray, self._config.cpus
        pickled = pickle.dumps(WithSearchPath(env_setup))
        self._relays[number] = Relay(ray, number, pickled, cpus, self._inbox)

    def send(self, number: int, message: ToCollector) -> None:
        self._relays[number].send(message)

    def receive(self, seconds: float) -> list[tuple[int, FromCollector]]:
        messages: list[tuple[int, FromCollector]] = []
        with contextlib.suppress(Empty):
            while True:
                relay, message = self._inbox.get(timeout=0 if messages else seconds)
                if self._relays.get(relay.number) is relay:
                    messages.append((relay.number, message))
        return messages

    def is_suspended(self, number: int) -> bool:
        """Ray does not tell."""
        return False

    def describe_hang(self, number: int, too_long: str) -> CollectorFailure:
        return CollectorFailure("lost", f"{self._relays[number].describe_delay()} {too_long}")

    def end(self, number: int, hung: bool) -> None:
        relay = self._relays.pop(number)
        relay.stop()
        relay.join()

    def close(self, patient: bool) -> list[tuple[int, CollectorReport]]:
        try:
            for relay in self._relays.values():
                relay.stop()
            for relay in self._relays.values() if patient else []:
                relay.join()
            last = self.receive(0) if patient else []
            return [(number, one) for number, one in last if isinstance(one, CollectorReport)]
        finally:
            self._relays = {}
            self._session.close()

    def _warn_if_crowded(self) -> None:
        """No refusal, since a cluster may grow."""
        wanted = self._config.count * self._config.cpus
        if wanted > (present := self._session.ray.cluster_resources().get("CPU", 0)):
            warn(
                f"the collectors ask for {wanted:g} CPUs, and the cluster has {present:g}; waiting "
                "for more. collectors.cpus may be a fraction"
            )
