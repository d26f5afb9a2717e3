"""Writes checkpoints whole or not at all, keeps the last few and the best, and finds them again."""

import errno
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from offpolicy.atomic import atomic_write, flush, partial_name
from offpolicy.config import documents
from offpolicy.config.loading import load
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.storage.format import DamagedFileError, encode, read_stored
from offpolicy.storage.replay_copy import ReplayCopy
from offpolicy.storage.resume_rules import check_against_stored, stored_config
from offpolicy.storage.run_folder import (
    BEST,
    CHECKPOINTS,
    SAVED,
    STATE,
    checkpoint_folders,
    checkpoint_number,
    enclosing_run,
)

QUICK_BYTES = 1 << 25  # the disk takes a moment for so many rows


class Checkpoints:
    """A thread builds a checkpoint under a hidden name, and renames it once it is on the disk."""

    def __init__(self, run_dir: Path, keep: int) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / CHECKPOINTS
        self._keep = keep
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._unstored: dict[str, ReplayCopy] = {}
        self._quick = True
        self._closed = False

    @property
    def busy(self) -> bool:
        """Whether `wait` could take long."""
        return not (self._saving is None or self._saving.done() or self._quick)

    def store_once(self, name: str, rows: ReplayCopy) -> None:
        """Rows that never change. They go beside the checkpoints, before the next one."""
        self._unstored[name] = rows

    def save(self, content: dict[str, Any], rings: dict[str, ReplayCopy]) -> None:
        """Begin to write, with these files. The one before must have been waited for."""
        nbytes = sum(rows.nbytes for rows in (*rings.values(), *self._unstored.values()))
        try:
            state, env_steps = encode(content), content["run"]["env_steps"]
            self._saving = self._thread.submit(self._write, env_steps, state, rings)
        except BaseException:
            for rows in rings.values():
                rows.close()
            raise
        self._quick = nbytes <= QUICK_BYTES

    def wait(self) -> None:
        """Raises `OSError` if the last checkpoint did not reach the disk."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def report_failure(self, wait: bool) -> None:
        """For a run that goes on. Without `wait`, it passes over one that is being written."""
        if wait or (self._saving is not None and self._saving.done()):
            try:
                self.wait()
            except OSError as error:
                warn(f"{not_saved(error)}. Training goes on")

    def close(self) -> None:
        """A large checkpoint whose rows are still being copied is given up."""
        self._closed = not self._quick
        self._thread.shutdown()

    def _write(self, env_steps: int, state: bytes, rings: dict[str, ReplayCopy]) -> None:
        with ExitStack() as stack:
            for rows in rings.values():
                stack.callback(rows.close)
            earlier = checkpoint_folders(self._run_dir)
            number = 1 + max(map(checkpoint_number, earlier), default=0)
            final = self._folder / f"{number:04d}-step-{env_steps}"
            partial = partial_name(final)
            stack.callback(shutil.rmtree, partial, ignore_errors=True)
            self._folder.mkdir(exist_ok=True)
            partial.mkdir()
            for name, rows in rings.items():
                with (partial / name).open("wb") as file:
                    rows.write(file, lambda: self._closed)
            for name in list(self._unstored):
                with atomic_write(self._folder / name) as file:
                    self._unstored[name].write(file, lambda: self._closed)
                del self._unstored[name]
            (partial / STATE).write_bytes(state)
            for path in (*partial.iterdir(), partial):
                flush(path)
            partial.rename(final)
        flush(self._folder)
        (self._run_dir / SAVED).touch()
        flush(self._run_dir)
        for old in earlier[self._keep - 1 :]:
            # Renamed first, so that a half-removed one is never taken for a checkpoint.
            shutil.rmtree(old.rename(partial_name(old)))


def not_saved(error: OSError) -> str:
    cause = f"{error.strerror or error}. Any earlier checkpoint is kept"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space, or set checkpoint.replay=false"
        cause = f"the disk is full. Any earlier checkpoint is kept. {remedy}"
    return f"the checkpoint was not saved: {cause}"


def _read_state(folder: Path) -> dict[str, Any]:
    content = read_stored(folder / STATE)
    if "run" not in content:
        raise DamagedFileError(f"{folder / STATE} is a best policy, and not a checkpoint's state")
    return content


def readable_checkpoints(run_dir: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder in checkpoint_folders(run_dir):
        try:
            yield folder, _read_state(folder)
        except DamagedFileError as error:
            warn(f"{error}; trying the checkpoint before it")


def find_stored(path: Path, best: bool = False) -> dict[str, Any]:
    """Read a run's newest checkpoint or best policy, one checkpoint, or one file."""
    path = path.expanduser()
    if path.is_file() or (path / STATE).is_file():
        content = read_stored(path) if path.is_file() else _read_state(path)
        if best and "eval_return" not in content:
            warn(f"{path} is one checkpoint, which is used; for the best policy, name the run")
        return content
    if not (path / CHECKPOINTS).is_dir():
        raise ConfigError(f"{path} is no run's folder, or that run has stored nothing yet")
    if best:
        if not (path / CHECKPOINTS / BEST).exists():
            raise ConfigError(f"{path} has no best policy, since it has not been evaluated")
        return read_stored(path / CHECKPOINTS / BEST)
    for _, content in readable_checkpoints(path):
        return content
    hint = "; its best policy is there (--best)" if (path / CHECKPOINTS / BEST).exists() else ""
    raise ConfigError(f"{path} has no readable checkpoint{hint}")


def open_policy(path: Path, best: bool) -> tuple[Any, dict[str, Any]]:
    """The source of a stored policy's config, and its content, held against each other."""
    content, run_dir = find_stored(path, best), enclosing_run(path)
    if content["config"] and run_dir != path.expanduser().absolute():
        return documents.parse(content["config"], str(path)), content
    source = stored_config(run_dir or path)
    check_against_stored(load([source]), content, source.parent, resuming=False)
    return source, content
