"""How an env's failure travels from any process, and which error it becomes in the run."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from collectors.errors import BadOutputError, UnusableEnvError
from collectors.support.process import Terminated
from offpolicy.errors import EnvCrashError, TrainingError


class BadValueError(TrainingError):
    """An env returned what cannot be stored. A restart would only hide that."""


class CollectorFailure(NamedTuple):
    """A collector's last message. A transport makes a `lost` one for a collector that sent none."""

    kind: Literal["unusable", "bad_value", "raised", "terminated", "lost"]
    text: str

    @staticmethod
    def of(error: BaseException) -> "CollectorFailure":
        if isinstance(error, UnusableEnvError):
            return CollectorFailure("unusable", str(error))
        if isinstance(error, BadOutputError):
            return CollectorFailure("bad_value", str(error))
        text = "".join(traceback.format_exception(error)).rstrip()
        return CollectorFailure("terminated" if isinstance(error, Terminated) else "raised", text)

    def as_error(self, name: str) -> Exception:
        match self.kind:
            case "unusable":
                return UnusableEnvError(self.text)
            case "bad_value":
                return BadValueError(f"{name}, {self.text}")
            case "raised":
                return EnvCrashError(f"{name} failed:\n{self.text}")
            case "terminated":
                return TrainingError(f"{name} was ended by SIGTERM (exit code 143)")
            case "lost":
                return TrainingError(f"{name} {self.text}")


@contextmanager
def attribute_errors_to(name: str) -> Iterator[None]:
    """Report an env's exception in this process as a collector's process would."""
    try:
        yield
    except (Exception, SystemExit) as error:  # an env's sys.exit(0) is no success of the run
        raise CollectorFailure.of(error).as_error(name) from error
