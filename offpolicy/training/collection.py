"""What the run asks of its collectors, and the form of them that runs in its own process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from collectors.envs import Episode
from collectors.errors import NotFiniteError, UnusableEnvError
from collectors.evaluation import EvaluationPlan
from offpolicy.errors import TrainingError
from offpolicy.training.env_job import EnvJob
from offpolicy.training.worker import Assignment, Failure, News, Ready, Worker

NewsHandler = Callable[[int, News], None]

WATCH_SECONDS = 0.5


class Collection(Protocol):
    def describe(self) -> Ready | None:
        """The envs' spaces, or None if the run was stopped before they were built."""

    def start(self, assignment: Assignment, on_news: NewsHandler) -> None: ...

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

    def __init__(self, collection: Collection, give_up: Callable[[], bool]) -> None:
        self._collection, self._give_up = collection, give_up
        self._next_look = 0.0

    def __call__(self) -> bool:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + WATCH_SECONDS
            self._collection.poll()
        return self._give_up()


def seed_for(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0]) >> 2


# The first number of a purpose.
COLLECTOR_SEED, EVALUATION_SEED, SAMPLER_SEED, COMMAND_SEED = range(4)


def error_for(name: str, failure: Failure) -> Exception:
    if failure.kind is UnusableEnvError:
        return UnusableEnvError(failure.text)
    if failure.kind is NotFiniteError:
        return TrainingError(f"{name}, {failure.text}")
    return TrainingError(f"{name} failed:\n{failure.text}")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Report an env's exception in this process as a collector's process would."""
    try:
        yield
    except TrainingError:  # a collector's, noticed meanwhile
        raise
    except Exception as error:
        raise error_for(name, Failure.of(error)) from error


class InlineCollection:
    """Collects whenever the learner would wait."""

    def __init__(self, job: EnvJob, seed: int, give_up: Callable[[], bool]) -> None:
        self._seed, self._give_up = seed, give_up
        self._closed = False
        with blaming("collector 0"):
            self._envs = job.build()

    def describe(self) -> Ready:
        return Ready(self._envs.spaces, self._envs.count)

    def start(self, assignment: Assignment, on_news: NewsHandler) -> None:
        seed = seed_for(self._seed, COLLECTOR_SEED, 0, assignment.pacer.env_steps)
        self._worker = Worker(self._envs, assignment, 0, seed)
        self._on_news = on_news

    def wait(self) -> None:
        collector = self._worker.collector
        with blaming("collector 0"):
            while collector.collect(self._give_up) and not (collector.may_wait or self._give_up()):
                pass
        self._on_news(0, self._worker.take_news())

    def poll(self) -> None:
        """`wait` has passed on all news."""

    def wake(self) -> None:
        """Nothing sleeps."""

    def evaluate(self, plan: EvaluationPlan) -> list[Episode]:
        with blaming("evaluation"):
            return self._worker.evaluate(plan, self._give_up)

    def close(self, patient: bool = True) -> None:
        if not self._closed:
            self._closed = True
            self._envs.close()
