"""Turns signals into a flag that the run reads between pieces of work."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from collectors.support.signals import NOTICE_SIGNALS, SIGNAL_SECONDS
from offpolicy.errors import EnvCrashError

ECHO_SECONDS = 0.1  # a launcher may forward a Ctrl-C that the terminal has already sent us


class StopRequest:
    """Why the run should stop early, once there is a reason."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.max_seconds: float | None = None
        self._reason: str | None = None
        self._interrupted_at: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def reason(self) -> str | None:
        if self.max_seconds is not None and self.seconds >= self.max_seconds:
            self.ask("max_seconds")
        return self._reason

    def __call__(self) -> bool:
        return self.reason is not None

    @property
    def signalled(self) -> bool:
        return (self._reason or "").startswith("SIG")

    @contextmanager
    def excusing_crashes(self) -> Iterator[None]:
        """A signal to the whole group also ends an env's own processes, which is no failure."""
        try:
            yield
        except EnvCrashError:
            time.sleep(SIGNAL_SECONDS)
            if not self.signalled:
                raise

    def ask(self, reason: str) -> None:
        self._reason = self._reason or reason

    def catch_signals(self) -> dict[int, Any]:
        """Returns the earlier handlers. Only the main thread may set any."""
        if threading.current_thread() is not threading.main_thread():
            return {}
        # The caller may have its own use for a notice, or ignore it as `nohup` does.
        notices = [one for one in NOTICE_SIGNALS if signal.getsignal(one) == signal.SIG_DFL]
        numbers = (signal.SIGINT, signal.SIGTERM, *notices)
        return {number: signal.signal(number, self._handle) for number in numbers}

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        before = self.catch_signals()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: object) -> None:
        self.ask(signal.Signals(number).name)
        if number == signal.SIGINT:
            if self._interrupted_at is None:
                self._interrupted_at = time.monotonic()
            elif time.monotonic() - self._interrupted_at > ECHO_SECONDS:
                raise KeyboardInterrupt


def _forget_after_fork() -> None:
    """A helper that an env forks must still end when the env terminates it."""
    for number in (signal.SIGTERM, *NOTICE_SIGNALS):
        if isinstance(getattr(signal.getsignal(number), "__self__", None), StopRequest):
            signal.signal(number, signal.SIG_DFL)


os.register_at_fork(after_in_child=_forget_after_fork)
