"""The rings of a run's demonstrations and corrections, and how they outlast a resume.

The demonstrations never change, so they are stored once, beside the checkpoints. Their priorities
and the corrections go into each checkpoint.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from offpolicy.collection.seeds import SAMPLER_SEED, seed_for
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.datasets.interface import Needs
from offpolicy.errors import ConfigError
from offpolicy.replay.files import ReplayFileError, SavedBuffer
from offpolicy.replay.history import new_ring
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Sampler
from offpolicy.shared.fence import Fence
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.replay_copy import ReplayCopy
from offpolicy.storage.run_folder import CHECKPOINTS, CORRECTIONS, DEMONSTRATIONS
from offpolicy.training.batch_source import BatchSource
from offpolicy.training.demos.corrections import CorrectionCopier
from offpolicy.training.demos.mix import MixedSource
from offpolicy.training.demos.sources import read_demos, stamps
from offpolicy.training.rings import Replay, layout_for, replay_from_ring

DEMOS_STREAM, CORRECTIONS_STREAM = 1, 2


class DemoRings:
    """`stored` are the corrections of the checkpoint that the run goes on from, if it does."""

    def __init__(
        self,
        config: Config,
        needs: Needs,
        run_dir: Path,
        replay: Ring,
        resuming: bool,
        stored: Replay | None,
    ) -> None:
        self._config, self._needs = config, needs
        self._path = run_dir / CHECKPOINTS / DEMONSTRATIONS
        self._demos: Replay | None = None
        self._corrections, self._copier, self._fence = stored, None, Fence()
        self._is_stored = False
        self._stamps: list[list[int]] = []  # of the sources, when they were read
        try:
            if config.demos.path:
                self._demos = self._stored_demos(self._path) if resuming else self._read_demos()
            if config.env.intervention_key:
                self._corrections = stored or self._with_sampler(
                    new_ring(layout_for(needs.spaces), config.demos.max_corrections),
                    CORRECTIONS_STREAM,
                )
                self._copier = CorrectionCopier(replay, self._corrections.ring, self._fence)
        except MemoryError as error:
            remedy = "Lower replay.capacity or demos.max_corrections, or use fewer demonstrations"
            cause = str(error).partition(". ")[0]
            raise ConfigError(f"the demonstrations do not fit: {cause}. {remedy}") from error

    def mixed_with(
        self, replay: BatchSource, source_for: Callable[[Replay], BatchSource]
    ) -> MixedSource:
        demos, corrections = (
            source_for(one) if one else None for one in (self._demos, self._corrections)
        )
        return MixedSource(self._config, replay, demos, corrections, self.catch_up)

    def catch_up(self) -> None:
        if self._copier is not None:
            self._copier.catch_up()

    def disk_bytes(self) -> tuple[int, int]:
        """What is still to be written once, and at most with each checkpoint."""
        once = self._demos.ring.nbytes if self._demos and not self._is_stored else 0
        return once, self._corrections.ring.nbytes if self._corrections else 0

    def store_with(self, checkpoints: Checkpoints) -> None:
        if self._demos and not self._is_stored:
            ring = self._demos.ring
            with ring.lock:
                copy = ReplayCopy(ring, Sampler(ring, None, None), Fence(), self._needs.origin)
            checkpoints.store_once(DEMONSTRATIONS, copy)

    def copies(self) -> dict[str, ReplayCopy]:
        """For one checkpoint, by file name."""
        if (corrections := self._corrections) is None:
            return {}
        with corrections.ring.lock:
            copy = ReplayCopy(
                corrections.ring, corrections.sampler, self._fence, self._needs.origin
            )
        return {CORRECTIONS: copy}

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"demos_stamps": self._stamps} if self._demos else {}
        if self._demos is None or (exponent := self._demos.sampler.priority_exponent) is None:
            return state
        with self._demos.ring.lock:
            priorities = self._demos.sampler.priorities
            weights = torch.from_numpy(priorities.weights())
        return state | {"demos_priorities": [weights, priorities.largest, exponent]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._is_stored:
            self._stamps = state.get("demos_stamps") or stamps(self._config)
            self._tell_of_edits()
        demos, stored = self._demos, state.get("demos_priorities")
        if demos and stored and demos.sampler.priority_exponent is not None:
            weights, *rest = stored
            if len(weights) == len(demos.ring):  # unless they had to be read anew, and differ
                with demos.ring.lock:
                    demos.sampler.priorities.restore(weights.numpy(), *rest)

    def _tell_of_edits(self) -> None:
        sources = zip(self._config.demos.path, self._stamps, stamps(self._config), strict=True)
        if edited := [name for name, then, now in sources if now and now != then]:
            warn(
                f"{edited[0]} has been written to since the run read it, and the run goes on with "
                f"its own copy. To have demos.path read again, remove {self._path}"
            )

    def _read_demos(self) -> Replay:
        self._stamps, datasets = stamps(self._config), read_demos(self._config, self._needs)
        capacity = sum(dataset.capacity for dataset in datasets)
        demos = self._with_sampler(new_ring(layout_for(self._needs.spaces), capacity), DEMOS_STREAM)
        for dataset in datasets:
            dataset.add_to(demos.buffer)
        return demos

    def _stored_demos(self, path: Path) -> Replay:
        if not path.exists():
            try:
                return self._read_demos()
            except ConfigError as error:
                raise ConfigError(
                    f"{path} is missing, so its source is read", *error.args
                ) from None
        try:
            with SavedBuffer(path) as saved:
                if saved.layout.to_plain() != layout_for(self._needs.spaces).to_plain():
                    raise ReplayFileError(f"{path} belongs to another run")
                ring = saved.copied(saved.capacity, None)
        except (ReplayFileError, OSError) as error:
            raise ConfigError(f"{error}. To read demos.path again, remove that file") from error
        self._is_stored = True
        return self._with_sampler(ring, DEMOS_STREAM)

    def _with_sampler(self, ring: Ring, stream: int) -> Replay:
        return replay_from_ring(
            ring, self._config, seed_for(self._config.seed, SAMPLER_SEED, stream)
        )
