"""What a collector's failure means for the run, on every backend."""

from collections.abc import Iterator
from contextlib import contextmanager

from collectors.errors import NotFiniteError, UnusableEnvError
from offpolicy.collection.seeds import COLLECTOR_SEED, seed_for
from offpolicy.collection.worker import CollectorFailure, EnvInfo
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.errors import TrainingError

SIGNAL_SECONDS = 0.2  # a scheduler may signal each process in turn, and us a moment later
MIN_STARTUP_SECONDS = 20.0  # a short timeout is meant for steps, not for importing a simulator


class BadValueError(TrainingError):
    """An env gave a number that is not finite. A restart would only hide that."""


class Restarts:
    """The run's allowance of restarts. Each one changes the seeds, so no episode repeats."""

    def __init__(self, config: Config) -> None:
        self._seed, self._allowed, self._spent = config.seed, config.collectors.restarts, 0

    def seed(self, number: int, first_step: int) -> int:
        return seed_for(self._seed, COLLECTOR_SEED, number, first_step, self._spent)

    def spend(self, name: str, error: Exception) -> None:
        """Raises the error, unless the collector may be replaced."""
        if self._spent >= self._allowed or isinstance(error, UnusableEnvError | BadValueError):
            raise error
        self._spent += 1
        warn(f"{error}\nrestarting {name} ({self._spent} of collectors.restarts={self._allowed})")


def require_same_spaces(number: int, ready: EnvInfo | None, first: EnvInfo | None) -> None:
    if ready != first:
        raise UnusableEnvError(
            f"the env of collector {number} is {ready}, but that of collector 0 is {first}. "
            "Make the env's spaces the same each time"
        )


def error_for(name: str, failure: CollectorFailure) -> Exception:
    if failure.kind is UnusableEnvError:
        return UnusableEnvError(failure.text)
    if failure.kind is NotFiniteError:
        return BadValueError(f"{name}, {failure.text}")
    return TrainingError(f"{name} failed:\n{failure.text}")


@contextmanager
def attribute_errors_to(name: str) -> Iterator[None]:
    """Report an env's exception in this process as a collector's process would."""
    try:
        yield
    except TrainingError:  # a collector's, noticed meanwhile
        raise
    except Exception as error:
        raise error_for(name, CollectorFailure.of(error)) from error
