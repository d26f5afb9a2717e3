"""The ways in which a run can go wrong."""

import errno


class ConfigError(ValueError):
    """Bad input, found before training starts. Commands exit with status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class TrainingError(RuntimeError):
    """A run that started and could not go on. Commands exit with status 1."""


class EnvCrashError(TrainingError):
    """An env raised an exception."""


class CallbackError(Exception):
    """Carries the exception of a user's `on_metrics` past the run's own error handling."""


def machine_fault(error: BaseException | None) -> BaseException | None:
    """The cause of a failed read, if it was the memory or the disk and not the file's content."""
    while error is not None:
        # A damaged archive can make a reader seek to before the file's start.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.ENOENT):
            return error
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            return error
        error = error.__context__
    return None
