"""`best.pt`: the policy of a run's best evaluation."""

import itertools
import math
from pathlib import Path
from typing import Any

from offpolicy.atomic import atomic_write
from offpolicy.config.schema import Config
from offpolicy.console import say, warn
from offpolicy.storage.format import DamagedFileError, encode, read_stored
from offpolicy.storage.resume_rules import best_still_counts
from offpolicy.storage.run_folder import BEST, CHECKPOINTS


class BestPolicy:
    def __init__(self, run_dir: Path, config: Config) -> None:
        self._path, self._return = run_dir / CHECKPOINTS / BEST, -math.inf
        self._is_outdated = False  # it was scored on another task
        self._unsaved: dict[str, Any] | None = None
        if not self._path.exists():
            return
        try:
            stored = read_stored(self._path.resolve())
        except DamagedFileError as error:
            warn(f"{error}; the next evaluation replaces it")
            return
        self._is_outdated = not best_still_counts(stored, run_dir, config)
        if not self._is_outdated:
            self._return = stored["eval_return"]

    def offer(self, eval_return: float, policy: dict[str, Any]) -> None:
        if eval_return > self._return:
            self._return, self._unsaved = eval_return, policy | {"eval_return": eval_return}
        self.save()

    def save(self) -> None:
        """A policy that the disk did not take is tried again."""
        if self._unsaved is None:
            return
        try:
            self._path.parent.mkdir(exist_ok=True)
            if self._is_outdated:
                self._set_aside()
            with atomic_write(self._path) as file:
                file.write(encode(self._unsaved))
            self._unsaved = None
        except OSError as error:
            warn(f"the best policy was not saved: {error}")

    def _set_aside(self) -> None:
        names = (self._path.with_name(f"earlier-best-{number}.pt") for number in itertools.count(1))
        kept = self._path.rename(next(name for name in names if not name.exists()))
        self._is_outdated = False
        say(f"the task has changed, so the best policy is judged afresh; the old is {kept.name}")
