"""Messages for the user go to stderr, and a command's results alone go to stdout."""

import contextlib
import errno
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from collectors.support.streams import forgiving_streams, silence

_results: list[TextIO] = []


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal or pipe must not end a run
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def show(result: object) -> None:
    """A reader that has left, as `head` does, changes neither the work nor the exit status."""
    stream = _results[-1] if _results else sys.stdout
    try:
        print(result, file=stream, flush=True)
    except OSError as error:
        silence(stream)
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise


@contextlib.contextmanager
def stdout_for_results_only() -> Iterator[None]:
    """Whatever else is printed meanwhile, as by an env, goes to stderr."""
    _results.append(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr), forgiving_streams():
            yield
    finally:
        _results.pop()


def command_line(*words: object) -> str:
    """A command that works in the user's shell, where `offpolicy` need not be on the path."""
    script = Path(sys.executable).with_name("offpolicy")
    program = [sys.executable, "-m", "offpolicy"]
    if (on_path := shutil.which("offpolicy")) and os.path.realpath(on_path) == os.path.realpath(
        script
    ):
        program = ["offpolicy"]
    return shlex.join([*program, *map(str, words)])
