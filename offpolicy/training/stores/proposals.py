"""`env.proposal_noise`: rows as they would be if the base policy had proposed something else.

A clone is right wherever it was shown what to do, so demonstrations alone teach a correction of
zero. Here the proposal is moved, and the correction by as much the other way. The action that was
taken stays as it was, so the row is still true, and it now teaches how to mend a wrong proposal.
"""

from typing import Any

import numpy as np
import torch

from collectors.stages.base_policy import PROPOSAL
from learners.interface import Batch
from offpolicy.training.stores.batch_source import Batches

MOVED_SHARE = 0.5


class MovedProposals:
    """Wraps a source of batches. `noise` is a share of `reach`, the largest correction."""

    def __init__(
        self, source: Batches, reach: np.ndarray, noise: float, generator: np.random.Generator
    ) -> None:
        self._source, self._generator = source, generator
        self._reach, self._spread = torch.from_numpy(reach), noise * reach

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def sample_block(self, wanted: int, progress: float) -> tuple[Batch, np.ndarray]:
        drawn, keys = self._source.sample_block(wanted, progress)
        block, size = dict(drawn), len(self._reach)
        actions, rows = block["actions"].clone(), block["rewards"].shape
        errors = self._spread * self._generator.standard_normal((*rows, size), np.float32)
        errors *= self._generator.random((*rows, 1)) < MOVED_SHARE

        proposals = block["obs"][PROPOSAL].clone()
        newest = proposals.view(*rows, -1, size)[:, :, -1]  # of a history, if there is one
        moved = (newest + torch.from_numpy(errors).to(newest.device)).clamp(-1, 1)
        # A chunk's later corrections belong to later proposals.
        actions[..., :size] -= (moved - newest) / self._reach.to(newest.device)
        newest.copy_(moved)
        for side in block.keys() & {"obs", "critic"}:
            block[side] = block[side] | {PROPOSAL: proposals}
        return block | {"actions": actions}, keys
