"""The supervisor's transport for collector processes on this machine, over pipes."""

import contextlib
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

import psutil

from collectors.support.process import Child, WithSearchPath, end_children
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.interface import (
    CollectorReport,
    FromCollector,
    Start,
    StartPlaying,
    ToCollector,
    Wake,
)
from offpolicy.collection.worker import serve

STOP_SECONDS = 2.0
CLOSE_SECONDS = 10.0


class CollectorProcess(Child):
    started = False

    def read(self) -> list[FromCollector]:
        """What it has sent so far. If it is gone, the last message is a failure."""
        messages: list[FromCollector] = []
        exited = self.process.poll() is not None  # a child of its own may keep the pipe open
        with contextlib.suppress(EOFError, OSError):
            while self.connection.poll():
                messages.append(self.connection.recv())
                if isinstance(messages[-1], CollectorFailure):
                    return messages
            if not exited:
                return messages
        return [*messages, CollectorFailure("lost", self.exit_description())]

    def is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
        return False

    def describe_hang(self, too_long: str) -> CollectorFailure:
        self.process.terminate()  # which makes it tell where it is, if it can
        self.connection.poll(STOP_SECONDS)
        traces = [
            f", here:\n{message.text}"
            for message in self.read()
            if isinstance(message, CollectorFailure) and message.kind == "terminated"
        ]
        return CollectorFailure("lost", f"hung {too_long}{''.join(traces)}")

    def end(self, closing: float) -> None:
        """Its envs get so many seconds to close."""
        end_children([self], patience=0.0, closing=closing)


class ProcessTransport:
    def __init__(self, main: Callable[[Connection, EnvSetup], None] = serve) -> None:
        self._main = main
        self._processes: dict[int, CollectorProcess] = {}

    def launch(self, number: int, env_setup: EnvSetup) -> None:
        self._processes[number] = CollectorProcess(self._main, env_setup)

    def send(self, number: int, message: ToCollector) -> None:
        process = self._processes[number]
        if isinstance(message, Start | StartPlaying):  # a policy's module may have been found late
            process.started = True
            process.send(WithSearchPath(message))
        else:
            process.send(message)

    def receive(self, seconds: float) -> list[tuple[int, FromCollector]]:
        readable = wait([process.connection for process in self._processes.values()], seconds)
        return [
            (number, message)
            for number, process in self._processes.items()
            if process.connection in readable or process.process.poll() is not None
            for message in process.read()
        ]

    def is_suspended(self, number: int) -> bool:
        return self._processes[number].is_suspended()

    def describe_hang(self, number: int, too_long: str) -> CollectorFailure:
        return self._processes[number].describe_hang(too_long)

    def end(self, number: int, hung: bool) -> None:
        self._processes.pop(number).end(STOP_SECONDS if hung else CLOSE_SECONDS)

    def close(self, patient: bool) -> list[tuple[int, CollectorReport]]:
        processes, self._processes = self._processes, {}
        patience, closing = 0.0, 0.3
        try:
            reports = _last_reports(processes) if patient else []
            if patient:
                patience, closing = 0.2, CLOSE_SECONDS
        finally:
            end_children(list(processes.values()), patience, closing)
        return reports


def _last_reports(processes: dict[int, CollectorProcess]) -> list[tuple[int, CollectorReport]]:
    for process in processes.values():
        process.send(Wake())
    leaving = {number: process for number, process in processes.items() if process.started}
    reports, deadline = [], time.monotonic() + STOP_SECONDS
    while leaving and (left := deadline - time.monotonic()) > 0:
        wait([process.connection for process in leaving.values()], left)
        for number, process in list(leaving.items()):
            for message in process.read():
                if isinstance(message, CollectorReport):
                    reports.append((number, message))
                elif isinstance(message, CollectorFailure):
                    del leaving[number]
    return reports
