"""Writes checkpoints whole or not at all, and keeps the last few and the best policy."""

import errno
import math
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

from offpolicy.atomic import atomic_write, flush, partial_name
from offpolicy.console import warn
from offpolicy.storage import format as stored


class Checkpoints:
    """A checkpoint is built under a hidden name, and renamed once it is on the disk."""

    def __init__(self, run_dir: Path, keep: int) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / stored.CHECKPOINTS
        self._keep = keep
        self._flusher = ThreadPoolExecutor(1)
        self._flushing: Future[None] | None = None
        self._best_return = -math.inf
        if (self._folder / stored.BEST).exists():
            try:
                self._best_return = stored.read(self._folder / stored.BEST)["eval_return"]
            except stored.DamagedFileError as error:
                warn(f"{error}; the next evaluation replaces it")

    def save(self, env_steps: int, files: dict[str, Callable[[IO[bytes]], object]]) -> None:
        """Write the files. Learning need not wait for the flush that follows, but `wait` does."""
        self._folder.mkdir(exist_ok=True)
        number = 1 + max(map(stored.checkpoint_number, self._existing()), default=0)
        final = self._folder / f"{number:04d}-step-{env_steps}"
        partial = partial_name(final)
        try:
            partial.mkdir()
            for name, write in files.items():
                with (partial / name).open("wb") as file:
                    write(file)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise
        self._flushing = self._flusher.submit(self._commit, partial, final)

    def wait(self) -> None:
        """Raises if the last checkpoint did not reach the disk."""
        flushing, self._flushing = self._flushing, None
        if flushing is not None:
            flushing.result()

    def offer_best(self, eval_return: float, encode: Callable[[], bytes]) -> None:
        if eval_return > self._best_return:
            self._folder.mkdir(exist_ok=True)
            with atomic_write(self._folder / stored.BEST) as file:
                file.write(encode())
            self._best_return = eval_return

    def close(self) -> None:
        self._flusher.shutdown(wait=False)

    def _existing(self) -> list[Path]:
        return stored.checkpoint_folders(self._run_dir)

    def _commit(self, partial: Path, final: Path) -> None:
        try:
            for path in (*partial.iterdir(), partial):
                flush(path)
            partial.rename(final)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        flush(self._folder)
        flush(self._run_dir)
        for old in self._existing()[self._keep :]:
            # Renamed first, so that a half-removed one is never taken for a checkpoint.
            shutil.rmtree(old.rename(partial_name(old)))


def not_saved(error: OSError) -> str:
    cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else str(error)
    return (
        f"the checkpoint was not saved: {cause}. Any earlier checkpoint is kept. Free some space, "
        "or set checkpoint.replay=false"
    )
