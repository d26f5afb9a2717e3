"""The ways in which a run can go wrong."""

from importlib import import_module
from types import ModuleType


class ConfigError(ValueError):
    """Bad input, found before training starts. Commands exit with status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class TrainingError(RuntimeError):
    """A run that started and could not go on. Commands exit with status 1."""


class CallbackError(Exception):
    """Carries the exception of a user's `on_metrics` past the run's own error handling."""


def install_command(extra: str) -> str:
    return f"pip install '.[{extra}]' (in a clone of offpolicy)"


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(f"this needs {module} ({error}): {install_command(extra)}") from None
