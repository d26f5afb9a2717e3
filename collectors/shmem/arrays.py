"""The memory that a vector env shares with its workers, and the channel beside it."""

import mmap
import os
import pickle
import select
import struct
import tempfile
import time
from typing import IO, Any

import numpy as np

from collectors.support.tree import ArraySpec, Structure, leaves, map_leaves, spec

LENGTH = struct.Struct("Q")
READ_BYTES = 4096
SPIN_SECONDS = 1e-3


def unnamed_file() -> IO[bytes]:
    """Workers inherit it, so it needs no name and cannot leak."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("offpolicy-envs"), "r+b")
    return tempfile.TemporaryFile()


def map_arrays(descriptor: int, num_envs: int, obs: Structure, action: Structure) -> dict[str, Any]:
    """Lay out one row for each env. The first caller sets the file's size."""
    flag = spec((), bool)
    fields = {"obs": obs, "final_obs": obs, "actions": action, "rewards": spec((), np.float64)}
    fields |= {"terminated": flag, "truncated": flag}
    sizes = [-(-num_envs * array.nbytes // 64) * 64 for _, array in leaves(fields)]
    if not os.fstat(descriptor).st_size:
        os.ftruncate(descriptor, sum(sizes))
    memory = mmap.mmap(descriptor, sum(sizes))
    offsets = iter(np.cumsum([0, *sizes]))

    def view(array: ArraySpec) -> np.ndarray:
        values = np.frombuffer(memory, array.dtype, num_envs * array.size, next(offsets))
        return values.reshape(num_envs, *array.shape)

    return map_leaves(view, fields)


class Channel:
    """One pickle at a time over a socket, as a rule in a single system call each way."""

    def __init__(self, descriptor: int, may_spin: bool = False) -> None:
        self._descriptor = descriptor
        self._spin_seconds = SPIN_SECONDS * may_spin
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)

    def send(self, body: bytes) -> None:
        data = LENGTH.pack(len(body)) + body
        while data:
            data = data[os.write(self._descriptor, data) :]

    def ready(self, seconds: float | None) -> bool:
        """Look for a while before sleeping: waking up takes as long as a fast env's step."""
        until = time.perf_counter() + self._spin_seconds
        while time.perf_counter() < until:
            if self._poller.poll(0):
                return True
            os.sched_yield()
        return bool(self._poller.poll(seconds and seconds * 1000))

    def receive(self) -> Any:
        data, size = os.read(self._descriptor, READ_BYTES), LENGTH.size
        if len(data) < size or len(data) < size + LENGTH.unpack_from(data)[0]:
            data = self._read_on(bytearray(data))
        return pickle.loads(data[size:])

    def _read_on(self, data: bytearray) -> bytes:
        while len(data) < LENGTH.size or len(data) < LENGTH.size + LENGTH.unpack_from(data)[0]:
            if not (piece := os.read(self._descriptor, 1 << 18)):
                raise EOFError
            data += piece
        return bytes(data)
