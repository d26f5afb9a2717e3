"""The store that collectors add to."""

from pathlib import Path
from typing import Any

from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.datasets.interface import Needs
from offpolicy.errors import ConfigError
from offpolicy.replay import episode_data
from offpolicy.replay.files import ReplayFileError
from offpolicy.shared.segment import is_segment_file
from offpolicy.storage.run_folder import REPLAY, STATE
from offpolicy.training.stores.sources import read_prefill
from offpolicy.training.stores.store import Store


class Replay(Store):
    def __init__(self, config: Config, needs: Needs, fields: dict[str, Any] | None) -> None:
        super().__init__(config, needs, fields)
        self.file, self.recent = REPLAY if config.checkpoint.replay else None, config.replay.recent

    def open(self, checkpoint: Path | None, next_serial: int) -> None:
        if checkpoint and (checkpoint / REPLAY).exists():
            self._restore(checkpoint / REPLAY, next_serial)
            return
        if checkpoint:
            warn("the checkpoint has no replay; the loaded policy refills it first")
        try:
            self._fill(next_serial)
        except (OSError, MemoryError) as error:
            raise ConfigError(f"replay.capacity or replay.path cannot be met: {error}") from error

    def _fill(self, first_serial: int) -> None:
        name = self.config.replay.prefill
        prefill = read_prefill(name, self.config, self.needs) if name else None
        self._begin_empty(self.config.replay.capacity, self._free_live_path())
        self.ring.start_at(first_serial)
        if prefill:
            prefill.add_to(self.buffer)
            if len(self.ring) < prefill.rows:
                held = f"the last {len(self.ring):,} fit replay.capacity"
                warn(f"replay.prefill has {prefill.rows:,} rows; {held}")

    def _restore(self, path: Path, next_serial: int) -> None:
        with self._opened(path) as saved:
            if saved.oldest + saved.count != next_serial:
                raise ReplayFileError(
                    f"{path} belongs to another checkpoint than the {STATE} beside it"
                )
            self._hold(saved.copied(self.config.replay.capacity, self._free_live_path()))
            if (held := len(self.ring)) < saved.count:
                warn(f"replay.capacity keeps the newest {held:,} of {saved.count:,} stored rows")
            saved.restore_priorities(self.ring, self.sampler)
        with self.ring.lock:
            episode_data.close_all(self.ring)

    def _free_live_path(self) -> Path | None:
        if self.config.replay.path is None:
            return None
        path = Path(self.config.replay.path)
        if is_segment_file(path):
            path.unlink()  # this run's own, as was checked; it has moved on since the checkpoint
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
