"""Files that appear whole or not at all, and stay after a power cut."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:64]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def flush(path: Path) -> None:
    """Force a file's content, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Without `durable` nothing waits for the disk, and a power cut may leave the file empty."""
    partial = partial_name(path)
    try:
        with partial.open("wb") as file:
            yield file
        if durable:
            flush(partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(
            error.errno,
            f"could not write {path.resolve()}: {error.strerror}. Any earlier file is unchanged",
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        flush(path.parent)
