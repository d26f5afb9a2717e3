"""The list of a run's stores, and the source of batches that draws from them all."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from collectors.envs.corrections import ROW_FIELDS
from collectors.stages.base_policy import BasePolicy
from collectors.stages.stage import with_inner_spaces
from learners.losses.terms import DEMOS
from offpolicy.config.schema import Config
from offpolicy.datasets.interface import Needs
from offpolicy.errors import ConfigError
from offpolicy.training.stores.batch_source import Batches, BatchSource
from offpolicy.training.stores.demonstrations import Demonstrations
from offpolicy.training.stores.kept import Corrections, Successes
from offpolicy.training.stores.mix import MixedSource
from offpolicy.training.stores.proposals import MovedProposals
from offpolicy.training.stores.replay import Replay
from offpolicy.training.stores.store import Store


class Stores:
    """They hold no rows before `open`."""

    def __init__(self, config: Config, needs: Needs) -> None:
        self._share, is_helped = config.demos.share, config.env.intervention_key is not None
        self.replay = Replay(config, needs, ROW_FIELDS if is_helped else None)
        self._demos = Demonstrations(config, needs) if config.demos.path else None
        self._corrections = Corrections(config, needs) if is_helped else None
        self._successes = Successes(config, needs) if config.demos.max_successes else None
        self._kept = [one for one in (self._corrections, self._successes) if one]
        self._shown = self._demos, self._corrections, self._successes
        self.warnings = []
        if config.algo.bc_weight and not any(self._shown):
            remedy = "set demos.path or env.intervention_key"
            self.warnings.append(f"algo.bc_weight has nothing to imitate; {remedy}")

    def __iter__(self) -> Iterator[Store]:
        return (one for one in (self.replay, *self._shown) if one)

    @property
    def files(self) -> list[str]:
        """Those in each checkpoint."""
        return [store.file for store in self if store.file]

    def further_columns(self, rows: int) -> dict[str, torch.Tensor]:
        """An example of those that mixing adds to a batch."""
        return {DEMOS: torch.ones(rows)} if any(self._shown) else {}

    def open(self, checkpoint: Path | None, next_serial: int) -> None:
        """Raises `ReplayFileError` if the checkpoint is damaged, and an older one may serve."""
        try:
            for store in self._kept:
                store.open(checkpoint)
            self.replay.open(checkpoint, next_serial)
            for store in self._kept:
                store.follow(self.replay)
            if self._demos:
                self._demos.open(checkpoint)
                if self._successes:
                    self._successes.learn_bar(self._demos)
        except MemoryError as error:
            remedy = "Lower replay.capacity or the demos.max_ keys, or use fewer demonstrations"
            cause = str(error).partition(". ")[0]
            raise ConfigError(f"the demonstrations do not fit: {cause}. {remedy}") from error

    def batches(self, source_for: Callable[[Store], BatchSource]) -> Batches:
        own, others = source_for(self.replay), self._shown
        source: Batches = own
        if any(others):
            source = MixedSource(self._share, own, *(source_for(x) if x else None for x in others))
        needs, noise = self.replay.needs, self.replay.config.env.proposal_noise
        for stage, inner in with_inner_spaces(needs.stages, needs.before_stages.spaces):
            if isinstance(stage, BasePolicy) and noise:
                generator = self.replay.sampler.generator  # checkpoints hold its state
                source = MovedProposals(source, stage.reach(inner), noise, generator)
        return source

    def state_dict(self) -> dict[str, Any]:
        return {key: value for store in self for key, value in store.state_dict().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for store in self:
            store.load_state_dict(state)
