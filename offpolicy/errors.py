"""The ways in which a run can go wrong."""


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
