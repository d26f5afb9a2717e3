"""Messages for the user. They go to stderr, which leaves stdout to results."""

import contextlib
import sys


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal or pipe must not end a run
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
