"""What the run asks of its collectors, wherever they run."""

import time
from collections.abc import Callable
from typing import Protocol

from collectors.envs.adapter import Episode
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.worker import CollectorReport, CollectorSetup, EnvInfo

NewsHandler = Callable[[int, CollectorReport], None]

WATCH_SECONDS = 0.5
WAIT_SECONDS = 0.1


class Collection(Protocol):
    def describe(self) -> EnvInfo | None:
        """The envs' spaces, or None if the run was stopped before they were built."""

    def start(self, assignment: CollectorSetup, on_news: NewsHandler) -> None: ...

    def poll(self) -> None:
        """Pass on news, and deal with a collector that has failed."""

    def wait(self) -> None:
        """Return when there may be new rows, or after a short time."""

    def wake(self) -> None:
        """The pacer allows more steps."""

    def evaluate(self, plan: EvaluationPlan) -> list[Episode]:
        """Play on the first collector's own env, once it is between episodes."""

    def close(self, patient: bool = True) -> None: ...


class Watch:
    """Says whether to give up a long piece of work, and looks after the collectors meanwhile."""

    def __init__(self, collection: Collection, should_stop: Callable[[], bool]) -> None:
        self._collection, self._should_stop = collection, should_stop
        self._next_look = 0.0

    def __call__(self) -> bool:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + WATCH_SECONDS
            self._collection.poll()
        return self._should_stop()
