"""Demonstrations never change, so they are stored once. Each checkpoint has their priorities."""

from pathlib import Path
from typing import Any

import torch

from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.replay.files import ReplayFileError
from offpolicy.replay.sampling.sampler import Sampler
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.replay_copy import ReplayCopy
from offpolicy.training.stores.sources import read_demos, stamps
from offpolicy.training.stores.store import Store

DEMONSTRATIONS = "demonstrations.npz"  # beside the checkpoints


class Demonstrations(Store):
    stream = (1,)
    _stored_at: Path | None = None

    def open(self, checkpoint: Path | None) -> None:
        if checkpoint is None:
            self._read()
        elif (path := checkpoint.parent / DEMONSTRATIONS).exists():
            try:
                with self._opened(path) as saved:
                    self._hold(saved.copied(saved.capacity, None))
            except ReplayFileError as error:
                raise ConfigError(f"{error}. To read demos.path again, remove that file") from error
            self._stored_at = path
        else:
            try:
                self._read()
            except ConfigError as error:
                missing = f"{path} is missing, so its source is read"
                raise ConfigError(missing, *error.args) from None

    def bytes_to_store_once(self) -> int:
        return 0 if self._stored_at else self.ring.nbytes

    def store_with(self, checkpoints: Checkpoints) -> None:
        if not self._stored_at:
            with self.ring.lock:
                plain = Sampler(self.ring, None, None)
                copy = ReplayCopy(self.ring, plain, self.fence, self.needs.origin)
            checkpoints.store_once(DEMONSTRATIONS, copy)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"demos_stamps": self._stamps}
        if (exponent := self.sampler.priority_exponent) is None:
            return state
        with self.ring.lock:
            priorities = self.sampler.priorities
            weights = torch.from_numpy(priorities.weights())
        return state | {"demos_priorities": [weights, priorities.largest, exponent]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._stored_at:
            self._stamps = state.get("demos_stamps") or stamps(self.config.demos.path)
            self._tell_of_edits(self.config.demos.path)
        if (stored := state.get("demos_priorities")) and self.sampler.priority_exponent is not None:
            weights, *rest = stored
            if len(weights) == len(self.ring):  # unless they had to be read anew, and differ
                with self.ring.lock:
                    self.sampler.priorities.restore(weights.numpy(), *rest)

    def _tell_of_edits(self, names: list[str]) -> None:
        sources = zip(names, self._stamps, stamps(names), strict=True)
        if edited := [name for name, then, now in sources if now and now != then]:
            warn(
                f"{edited[0]} has been written to since the run read it, and the run goes on with "
                f"its own copy. To have demos.path read again, remove {self._stored_at}"
            )

    def _read(self) -> None:
        self._stamps = stamps(self.config.demos.path)
        datasets = read_demos(self.config, self.needs)
        self._begin_empty(sum(dataset.capacity_in(self.layout) for dataset in datasets))
        for dataset in datasets:
            dataset.add_to(self.buffer)
