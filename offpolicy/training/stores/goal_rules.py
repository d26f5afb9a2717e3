"""How relabelled rows are paid, and whether they end."""

import math
from typing import Any

import numpy as np

from collectors.goals import GoalFunctions
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Draw


class GoalRules:
    """An env without `compute_terminated` may end at its goal all the same. Its rows show that:
    some termination has paid more than any step that went on. Then so high a reward ends a
    relabelled episode too, or its value would count that reward again and again.
    """

    def __init__(self, functions: GoalFunctions) -> None:
        self._functions = functions
        self._best_ending = self._best_going_on = -math.inf
        self._seen: dict[Ring, int] = {}

    def note_rows(self, ring: Ring) -> None:
        """Those that are new. The ring's lock must be held."""
        if self._functions.compute_terminated is None:
            slots = ring.slots(np.arange(max(self._seen.get(ring, 0), ring.oldest), ring.committed))
            self._seen[ring] = ring.committed
            rewards, dones, truncated = (
                ring.records[name][slots] for name in ("rewards", "dones", "truncated")
            )
            self._best_ending = rewards[dones > truncated].max(initial=self._best_ending)
            self._best_going_on = rewards[dones <= truncated].max(initial=self._best_going_on)

    def columns(self, draw: Draw) -> dict[str, np.ndarray]:
        """The draw's rewards and flags, if any of its goals are new. Call it without the lock."""
        if draw.relabelled is None:
            return {}
        pay, end = self._functions.compute_reward, self._functions.compute_terminated
        if end is None and self._best_ending > self._best_going_on > -math.inf:
            end = self._pays_as_only_endings_do
        with attribute_errors_to("the env for hindsight"):
            return draw.relabelled(pay, end)

    def _pays_as_only_endings_do(self, achieved: Any, desired: Any, infos: np.ndarray) -> Any:
        paid = self._functions.compute_reward(achieved, desired, infos)
        return paid.astype(np.float32) > self._best_going_on
