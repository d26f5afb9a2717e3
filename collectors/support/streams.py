"""Standard streams that cannot end a run, though they were closed or their reader has left."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any


class ForgivingStream:
    """Once a write has failed, the stream's descriptor leads nowhere, for native code too."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError:
            silence(self._stream)
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            silence(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def silence(stream: Any) -> None:
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def open_closed_streams() -> None:
    """Otherwise the next file to be opened takes such a descriptor, and prints go into it."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # the lowest free number
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115 - it stays open for good


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    open_closed_streams()
    stdout: Any = ForgivingStream(sys.stdout)
    stderr: Any = ForgivingStream(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
