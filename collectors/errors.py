"""What can be wrong with an env, as opposed to a crash inside it."""


class UnusableEnvError(ValueError):
    """The env, or how it was asked for, cannot be trained on. The message gives the remedy."""


class BadOutputError(ValueError):
    """The env returned something that cannot be stored. The message names env, step and field."""
