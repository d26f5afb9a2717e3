"""Child processes that start from a fresh interpreter and never outlive their parent.

`multiprocessing` would run the user's script again in each child and leave a resource tracker
behind. Here the target travels by cloudpickle, so lambdas and classes from `__main__` work.
"""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from collectors.errors import UnusableEnvError
from collectors.support.isolation import EnvScope
from collectors.support.signals import NOTICE_SIGNALS, STOP_SIGNALS
from collectors.support.streams import forgiving_streams

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
ORPHAN_GRACE_SECONDS = 5.0
BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from collectors.support.process import run_child; run_child()"
)


_closing, _running_child = threading.Event(), threading.Event()


class Terminated(BaseException):
    """Raised in a child by SIGTERM, so that its envs are closed and its traceback can be told."""


def pickled(factory: object) -> bytes:
    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise UnusableEnvError(
            f"the env's factory cannot be pickled ({error}), so it cannot reach another process. "
            "Create such objects inside the factory instead of capturing them"
        ) from error


class WithSearchPath:
    """Pickles as `content`, and brings along the folders in which its modules are found here."""

    def __init__(self, content: object) -> None:
        self._pickled = pickled(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_with, ([os.path.abspath(folder) for folder in sys.path], self._pickled)


def _load_with(search_path: list[str], content: bytes) -> Any:
    sys.path += [folder for folder in search_path if folder not in sys.path]
    return pickle.loads(content)


class Child:
    """Runs `target(connection, *args)`."""

    def __init__(
        self,
        target: Callable[..., None],
        *args: Any,
        fds: Sequence[int] = (),
        variables: Mapping[str, str] = ONE_THREAD,
    ) -> None:
        payload = pickled((target, args))
        self.connection, far_end = Pipe()
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        # The child inherits the mask, so a Ctrl-C cannot hit it before it has its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", BOOT, str(far_end.fileno()), str(os.getpid()), path],
                stdin=subprocess.DEVNULL,
                pass_fds=(far_end.fileno(), *fds),
                env={**os.environ, **variables},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            far_end.close()
        with contextlib.suppress(OSError):
            self.connection.send_bytes(payload)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # a death is noticed when reading
            self.connection.send_bytes(cloudpickle.dumps(message))

    def wait(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(seconds, 0))
        return self.process.returncode is not None

    def exit_description(self) -> str:
        if not self.wait(2.0):
            return "closed its connection"
        code = self.process.returncode
        if code == 128 + signal.SIGTERM:  # as `run_child` leaves after that signal
            return f"was ended by SIGTERM (exit code {code})"
        if code >= 0:
            return f"exited with exit code {code}"
        hint = "; the system may have run out of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name} (exit code {code}){hint}"


def end_children(children: Sequence[Child], patience: float, closing: float = 5.0) -> None:
    """Wait for them to leave, then interrupt them and let them close, then kill them."""
    try:
        for seconds in (patience, closing):
            deadline = time.monotonic() + seconds
            for child in children:
                if not child.wait(deadline - time.monotonic()):
                    child.process.terminate()
    finally:
        for child in children:
            child.process.kill()
            child.process.wait()
            child.connection.close()


def is_child() -> bool:
    """Whether this process is one of ours, and not the user's own."""
    return _running_child.is_set()


def protect_closing() -> None:
    """From here on, SIGTERM no longer interrupts this child."""
    _closing.set()  # an `EnvScope` may put the handler back
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def run_child() -> None:
    parent, descriptor = int(sys.argv.pop()), int(sys.argv.pop())
    _running_child.set()
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    for number in (signal.SIGINT, *NOTICE_SIGNALS):
        signal.signal(number, lambda *_: None)  # the parent decides what these mean
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    signal.signal(signal.SIGTERM, _terminate)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        with forgiving_streams():
            with EnvScope(own_process=True):  # unpickling imports the env's module
                target, args = pickle.loads(connection.recv_bytes())
            target(connection, *args)
        protect_closing()
    except Terminated:
        sys.exit(128 + signal.SIGTERM)
    except (EOFError, ConnectionError):  # the parent is gone
        sys.exit(1)


def _terminate(*_: object) -> None:
    if not _closing.is_set():
        protect_closing()
        raise Terminated


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_GRACE_SECONDS)
    os._exit(1)
