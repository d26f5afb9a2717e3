"""The parent's side of the worker processes: sharing envs out, asking, and noticing deaths."""

import contextlib
import multiprocessing
import os
import pickle
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import cloudpickle
import numpy as np
from gymnasium.error import ClosedEnvironmentError

from collectors.shmem.arrays import Channel
from collectors.shmem.worker import serve
from collectors.support.machine import usable_cores
from collectors.support.process import Child, end_children

PROBE_SECONDS = 2.0


class ClosedError(ClosedEnvironmentError, RuntimeError):
    pass


class Workers:
    def __init__(self, num_envs: int, count: int, fds: Sequence[int] = ()) -> None:
        self.shares = [share.tolist() for share in np.array_split(np.arange(num_envs), count)]
        self._children: list[Child] = []
        self._channels: list[Channel] = []
        self._unanswered: list[int] = []
        self.close = weakref.finalize(self, _close, self._children, os.getpid())
        may_spin = count <= usable_cores()
        for number in range(count):
            self._children.append(Child(serve, may_spin, fds=fds))
            self._channels.append(Channel(self._children[-1].connection.fileno(), may_spin))
            self._unanswered.append(number)  # each says when it is ready
        # Left alone, the scheduler often puts two of them on one core, and us on the other.
        if hasattr(os, "sched_getaffinity") and len(cpus := os.sched_getaffinity(0)) == count:
            for child, cpu in zip(self._children, cpus, strict=True):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(child.process.pid, {cpu})

    def ask(
        self, commands: Mapping[int, tuple[Any, ...]], seconds: float | None = None
    ) -> list[Any]:
        self.send(commands)
        return self.replies(seconds)

    def send(
        self,
        commands: Mapping[int, tuple[Any, ...]],
        dumps: Callable[[Any], bytes] = cloudpickle.dumps,
    ) -> None:
        """Send commands by worker number."""
        if not self.close.alive:
            raise ClosedError("the vector env is closed")
        while self._unanswered:  # left by a call that was interrupted or timed out
            self._reply(None)
        for number, body in [(number, dumps(command)) for number, command in commands.items()]:
            try:
                self._channels[number].send(body)
            except ConnectionError:
                self._report_death(number)
            self._unanswered.append(number)

    def replies(self, seconds: float | None = None) -> list[Any]:
        """In the order of the commands. Raises `multiprocessing.TimeoutError` after so long."""
        if not self.close.alive:
            raise ClosedError("the vector env is closed")
        deadline = None if seconds is None else time.monotonic() + seconds
        replies = [self._reply(deadline) for _ in range(len(self._unanswered))]
        for succeeded, reply in replies:
            if not succeeded:
                index, error, trace = reply
                error.add_note(f"Raised by env {index}, in its worker process:\n{trace}")
                raise error
        return [reply for _, reply in replies]

    def _reply(self, deadline: float | None) -> Any:
        number = self._unanswered[0]
        child, channel = self._children[number], self._channels[number]
        try:
            # A process that the env forked can keep a dead worker's socket open.
            while not channel.ready(
                1.0 if deadline is None else min(max(deadline - time.monotonic(), 0), 1)
            ):
                if child.wait(0):
                    raise EOFError
                if deadline is not None and time.monotonic() >= deadline:
                    raise multiprocessing.TimeoutError(
                        f"envs {self.shares[number]} did not answer in time"
                    )
            reply = channel.receive()
        except (EOFError, ConnectionError):
            self._report_death(number)
        del self._unanswered[0]
        return reply

    def _report_death(self, number: int) -> NoReturn:
        exit_description = self._children[number].exit_description()
        self.close()
        raise RuntimeError(f"the worker of envs {self.shares[number]} {exit_description}") from None


def best_count(makers: Sequence[bytes]) -> int:
    """One for each core if steps compute and envs can share a process, else one for each env."""
    if len(makers) <= usable_cores():
        return len(makers)
    probe = Workers(1, 1)
    try:
        probe.ask({0: ("build", {0: makers[0]})})
        try:
            if probe.ask({0: ("waiting_share",)}, PROBE_SECONDS)[0] > 0.25:
                return len(makers)
            probe.ask({0: ("build", {1: makers[1]})})
            (shared,) = probe.ask({0: ("share_state",)}, 10 * PROBE_SECONDS)
        except Exception:  # very slow, one for each process, or broken as the real envs will report
            return len(makers)
    finally:
        probe.close()
    return usable_cores() if shared is False else len(makers)  # it may be impossible to tell


def _close(children: list[Child], owner: int) -> None:
    if os.getpid() == owner:
        for child in children:
            with contextlib.suppress(OSError):
                os.set_blocking(child.connection.fileno(), False)
                Channel(child.connection.fileno()).send(pickle.dumps(("close",)))
        end_children(children, patience=1.0, closing=3.0)
