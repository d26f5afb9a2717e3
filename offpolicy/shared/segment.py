"""A block of shared memory with its lock. Plain `pickle` turns it into a small handle.

On Linux it is a memfd, which /dev/shm's size does not limit and a crash cannot leak. Elsewhere it
is a temporary file, and with `path` a file of the caller's choice.
"""

import errno
import hashlib
import mmap
import os
import secrets
import shutil
import stat
import struct
import tempfile
import weakref
from pathlib import Path
from typing import Any

import psutil

from collectors.support.machine import available_memory, format_bytes
from offpolicy.shared.lock import ProcessLock

MAGIC = b"offpolicy shm\0\0\0"
# Magic, version, token and a digest of the content's description. The lock's heartbeat follows.
HEADER = struct.Struct("<16sq16s16s")
HEADER_BYTES = 64

HAS_MEMFD = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
TEMPORARY_PREFIX = "offpolicy-segment-"


class Segment:
    """`memory` starts as zeros. It is freed once no process refers to it any more."""

    def __init__(self, descriptor: int, places: tuple[str, ...], path: str | None) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._descriptor = descriptor
        self._places = places
        self._path = path
        whole = memoryview(mmap.mmap(descriptor, 0))
        self._token: bytes = HEADER.unpack_from(whole)[2]
        self.memory = whole[HEADER_BYTES:]
        heartbeat = whole[HEADER.size : HEADER_BYTES].cast("q")
        self.lock = ProcessLock(path or f"/proc/self/fd/{descriptor}", heartbeat)

    @classmethod
    def create(cls, nbytes: int) -> "Segment":
        if nbytes > (available := available_memory()):
            raise MemoryError(
                f"{format_bytes(nbytes)} of shared memory are needed, and "
                f"{format_bytes(available)} are available. Lower the capacity"
            )
        if HAS_MEMFD:
            descriptor = os.memfd_create("offpolicy")
            _initialize(descriptor, nbytes, "", None)
            return cls(descriptor, (), None)
        _remove_abandoned_files()
        descriptor, path = tempfile.mkstemp(prefix=f"{TEMPORARY_PREFIX}{os.getpid()}-")
        _initialize(descriptor, nbytes, "", path)
        segment = cls(descriptor, (), path)
        weakref.finalize(segment, _remove_if_creator, path, os.getpid())
        return segment

    @classmethod
    def on_disk(cls, path: Path, nbytes: int, description: str, version: int) -> "Segment":
        """Create the file, or open it again if it was created with the same description."""
        path = path.expanduser().absolute()
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            magic, its_version, _, digest = _read_header(str(path))
            wanted = (MAGIC, version, _digest(description), HEADER_BYTES + nbytes)
            if (magic, its_version, digest, path.stat().st_size) != wanted:
                raise FileExistsError(
                    f"{path} exists, and is not a live buffer of this format version with the "
                    "same capacity and fields. Choose another path, or remove the file"
                ) from None
            descriptor = os.open(path, os.O_RDWR)
        else:
            _initialize(descriptor, nbytes, description, str(path), version)
        return cls(descriptor, (), str(path))

    def __reduce__(self) -> tuple[Any, ...]:
        here = self._path or f"/proc/{os.getpid()}/fd/{self._descriptor}"
        # Naming the creator too keeps the handle good after a go-between has exited.
        return _attach, ((*self._places[:1], here), self._token, self._path)


def is_segment_file(path: Path) -> bool:
    return _read_header(str(path))[0] == MAGIC


def _attach(places: tuple[str, ...], token: bytes, path: str | None) -> Segment:
    for place in places:
        if _read_header(place)[2] == token:
            return Segment(os.open(place, os.O_RDWR), places, path)
    raise FileNotFoundError(
        "this handle is stale: its shared memory was closed, its process has ended, or it comes "
        "from another machine or user. Keep the original open until the handle is loaded; to "
        "store a buffer for later, use save()"
    )


def _read_header(place: str) -> tuple[Any, ...]:
    header = b""
    try:
        # A descriptor's number may have been reused for a pipe or a terminal.
        if stat.S_ISREG(os.stat(place).st_mode):
            with open(place, "rb") as file:
                header = file.read(HEADER.size)
    except OSError:
        pass
    return HEADER.unpack(header.ljust(HEADER.size, b"\0"))


def _initialize(
    descriptor: int, nbytes: int, description: str, path: str | None, version: int = 1
) -> None:
    """Reserve every page now: a full file system would otherwise be a bus error later."""
    size = HEADER_BYTES + nbytes
    try:
        if path is not None and size > shutil.disk_usage(os.path.dirname(path)).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
        else:
            while (written := os.fstat(descriptor).st_size) < size:
                os.write(descriptor, bytes(min(size - written, 1 << 20)))
        header = HEADER.pack(MAGIC, version, secrets.token_bytes(16), _digest(description))
        os.pwrite(descriptor, header, 0)
    except OSError as error:
        os.close(descriptor)
        if path is not None:
            os.unlink(path)
        raise OSError(
            error.errno,
            f"could not reserve {size:,} bytes in {path or 'shared memory'}: {error.strerror}. "
            "Lower the capacity, or free some space",
        ) from None


def _digest(description: str) -> bytes:
    return hashlib.sha256(description.encode()).digest()[:16]


def _remove_if_creator(path: str, creator: int) -> None:
    if os.getpid() == creator:
        Path(path).unlink(missing_ok=True)


def _remove_abandoned_files() -> None:
    """A killed process cannot remove its temporary files, so the next one does."""
    for path in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
        creator = path.name.removeprefix(TEMPORARY_PREFIX).partition("-")[0]
        if creator.isdigit() and not psutil.pid_exists(int(creator)):
            try:
                path.unlink()
            except OSError:  # another user's, or removed by another process just now
                continue
