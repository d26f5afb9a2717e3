"""A lock between processes that the kernel frees when its holder dies."""

import fcntl
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

DEADLINE_SECONDS = 60.0
QUICK_TRIES = 50  # most holds last microseconds, far less than the shortest sleep

_locks: "weakref.WeakSet[ProcessLock]" = weakref.WeakSet()


class ProcessLock:
    """`flock` on a descriptor opened for that alone, plus a thread lock. Re-entrant.

    `flock` excludes only separately opened descriptors, and a mapping keeps its descriptor's lock
    alive. So this one is never mapped, and a forked child opens its own.
    """

    def __init__(self, path: str, heartbeat: memoryview) -> None:
        self._path = path
        self._heartbeat = heartbeat
        self._descriptor = -1
        self._reset()
        self._open()
        _locks.add(self)

    def __enter__(self) -> None:
        if not self._threads.acquire(False):
            self._wait_for(lambda: self._threads.acquire(timeout=0.05))
        self._depth += 1
        try:
            if self._depth == 1 and not self._try_flock():
                self._wait_for(self._try_flock)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0 and self._descriptor >= 0:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._threads.release()

    @contextmanager
    def held(self, wait: bool) -> Iterator[bool]:
        """Yields whether the lock was taken. Without `wait`, it is not while another has it."""
        if wait:
            with self:
                yield True
        elif self._threads.acquire(False):
            try:
                with self if self._try_flock() else nullcontext():
                    yield self._depth > 0
            finally:
                self._threads.release()
        else:
            yield False

    def is_held(self) -> bool:
        """By anyone, this thread included."""
        if self._depth:
            return True
        with self.held(wait=False) as taken:
            return not taken

    def keep_alive(self) -> None:
        """Tell waiters that a long hold is making progress, which renews their deadline."""
        self._heartbeat[0] += 1

    def _try_flock(self) -> bool:
        if self._descriptor < 0:
            self._open()
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _wait_for(self, acquire: Callable[[], bool]) -> None:
        tries, waited, heartbeat, before = 0, 0.0, self._heartbeat[0], time.monotonic()
        while not acquire():
            tries += 1
            if tries < QUICK_TRIES:
                os.sched_yield()
                continue
            time.sleep(min(tries * 1e-6, 2e-3))
            now = time.monotonic()
            waited += min(now - before, 0.1)  # a longer gap means that we were suspended
            before = now
            if heartbeat != self._heartbeat[0]:
                waited, heartbeat = 0.0, self._heartbeat[0]
            if waited > DEADLINE_SECONDS:
                raise TimeoutError(
                    f"the shared memory's lock has been held for {DEADLINE_SECONDS:g} s without "
                    "progress. Its holder is probably stopped or in a debugger: continue or end it"
                )

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDWR)  # NFS locks only what may be written
        self._close = weakref.finalize(self, os.close, self._descriptor)

    def _reset(self) -> None:
        if self._descriptor >= 0:
            self._close()
        self._descriptor = -1
        self._depth = 0
        self._threads = threading.RLock()


def _reset_after_fork() -> None:
    for lock in _locks:
        lock._reset()


os.register_at_fork(after_in_child=_reset_after_fork)
