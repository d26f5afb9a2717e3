"""Holds the ratio of updates to env steps.

The learner owes `ratio` updates for each step past the anchor, and never makes more. Collectors may
run `lead` steps past those that the learner has caught up with, and always as far as the step that
earns the next update. A collector claims steps before it takes them, so several cannot overshoot.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from collectors.collector import Claim
from offpolicy.replay.ring import Ring
from offpolicy.shared.segment import Segment

# Written by the learner.
LIMIT, STOP = range(2)
# Written by each collector, after those.
CLAIMED, HEARTBEAT, IDLE = range(3)


@dataclass(frozen=True)
class Schedule:
    ratio: float
    anchor_steps: int
    anchor_updates: int = 0

    @cached_property
    def _exact_ratio(self) -> Fraction:
        """So that 0.1 of 30 steps is 3 updates, and not 3.0000000000000004 or 2.9999."""
        return Fraction(self.ratio).limit_denominator(10**9) or Fraction(self.ratio)

    def updates_due(self, env_steps: int) -> int:
        earning = max(env_steps - self.anchor_steps, 0)
        return self.anchor_updates + math.floor(earning * self._exact_ratio)

    def steps_covered(self, updates: int) -> int:
        """The last step for which no more than `updates` are due."""
        following = updates + 1 - self.anchor_updates
        return self.anchor_steps + math.ceil(following / self._exact_ratio) - 1

    def step_limit(self, updates: int, lead: int | None, total_steps: int) -> int:
        if lead is None:
            return total_steps
        return min(self.steps_covered(updates) + max(lead, 1), total_steps)


class Pacer:
    """Pickles to a handle. `env_steps` is read off the ring, so the two cannot differ."""

    def __init__(
        self, ring: Ring, collectors: int, env_steps: int, random_until: int, total_steps: int
    ) -> None:
        self.ring = ring
        self._segment = Segment.create(8 * (2 + 3 * collectors))
        self._other_rows = ring.committed - env_steps
        self._random_until = random_until
        self.total_steps = total_steps

    @property
    def _values(self) -> memoryview:
        return self._segment.memory.cast("q")

    def _slot(self, collector: int) -> memoryview:
        return self._values[2 + 3 * collector :]

    @property
    def env_steps(self) -> int:
        return self.ring.committed - self._other_rows

    @property
    def stopped(self) -> bool:
        return bool(self._values[STOP])

    @property
    def collection_over(self) -> bool:
        # Claims are read second: none is granted once the total is reached.
        return self.env_steps >= self.total_steps and not any(self._values[2 + CLAIMED :: 3])

    def allow(self, limit: int) -> bool:
        """True if that is more than before."""
        raised = limit > self._values[LIMIT]
        self._values[LIMIT] = limit
        return raised

    def stop(self) -> None:
        self._values[STOP] = 1

    def claim(self, collector: int, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim:
        values = self._values
        with self._segment.lock:
            # Claims first: rows are committed before their claim is released, so this order can
            # count a chunk twice for a moment, but never miss one.
            taken = sum(values[2 + CLAIMED :: 3]) + self.env_steps
            limit = self.total_steps if ignore_limit else values[LIMIT]
            if random := taken < self._random_until:
                limit = min(limit, self._random_until)
            steps = 0 if values[STOP] else min(max(-((taken - limit) // num_envs), 0), max_steps)
            self._slot(collector)[CLAIMED] += steps * num_envs
        return Claim(steps, taken, random)

    def release(self, collector: int) -> None:
        self._slot(collector)[CLAIMED] = 0

    def beat(self, collector: int, idle: bool = False) -> None:
        """Show a sign of life. While a collector is idle, waiting for others, it needs none."""
        slot = self._slot(collector)
        slot[IDLE] = idle
        slot[HEARTBEAT] += 1

    def reset_pulse(self, collector: int) -> None:
        slot = self._slot(collector)
        slot[HEARTBEAT] = slot[IDLE] = 0

    def pulse(self, collector: int) -> tuple[int, bool]:
        slot = self._slot(collector)
        return slot[HEARTBEAT], bool(slot[IDLE])
