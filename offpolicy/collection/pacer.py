"""Holds the ratio of updates to env steps.

The learner owes `ratio` updates for each step past the anchor, and never makes more. Collectors may
run `lead` steps past those that the learner has caught up with, and always as far as the step that
earns the next update. A collector claims steps before it takes them, so several cannot overshoot.
"""

import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from collectors.collector import Claim
from offpolicy.config.schema import CollectorsConfig, TrainConfig
from offpolicy.replay.ring import Ring
from offpolicy.shared.segment import Segment

MIN_LEAD = 64  # steps; two blocks of updates, so that neither side waits for the other
MAX_CHUNK_STEPS = 64
CHUNK_BYTES = 1 << 24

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


def schedule_for(
    train: TrainConfig, rows_held: int, env_steps: int, updates: int, before: Schedule | None
) -> Schedule:
    """Rows that only bring the replay up to `learning_starts` earn no updates."""
    ratio = (
        train.max_updates_per_step if train.updates_per_step == "auto" else train.updates_per_step
    )
    missing = max(train.learning_starts - rows_held, 0)
    if before is None or missing or not (rows_held and env_steps >= max(before.anchor_steps, 1)):
        return Schedule(ratio, env_steps + missing, max(updates, train.offline_updates))
    if before.ratio == ratio:
        return before
    return Schedule(ratio, env_steps, before.updates_due(env_steps))


class Pacer:
    """Pickles to a handle. `env_steps` is read off the ring, so the two cannot differ."""

    def __init__(
        self,
        ring: Ring,
        train: TrainConfig,
        collectors: CollectorsConfig,
        num_envs: int,
        updates: int = 0,
        has_policy: bool = False,
    ) -> None:
        """`updates` have been made so far. `has_policy` spares the warm-up its random actions."""
        self._ring, self._train, self._first_updates = ring, train, updates
        self._count, self._num_envs = max(collectors.count, 1), num_envs
        self._has_policy = bool(has_policy or updates or train.offline_updates)
        self._segment = Segment.create(8 * (2 + 3 * self._count))
        lead = collectors.max_lead
        self._lead = max(MIN_LEAD, 4 * num_envs * self._count) if lead == "auto" else lead
        self.total_steps = train.total_steps
        self._begin_at(0, None)

    @property
    def chunk_length(self) -> int:
        """In vector steps."""
        layout = self._ring.layout
        steps = self._ring.capacity // layout.most_per_row
        steps = min(steps, CHUNK_BYTES // layout.added.row_bytes)
        if self._lead is not None:  # half of a collector's share, so that both sides can work
            steps = min(steps, self._lead // (2 * self._count))
        return min(max(steps // self._num_envs, 1), MAX_CHUNK_STEPS)

    def state_dict(self) -> dict[str, Any]:
        return {"env_steps": self.env_steps, "schedule": asdict(self._schedule)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begin_at(state["env_steps"], Schedule(**state["schedule"]))

    def _begin_at(self, env_steps: int, before: Schedule | None) -> None:
        self._other_rows = self._ring.committed - env_steps
        held, updates = len(self._ring), self._first_updates
        self._schedule = schedule_for(self._train, held, env_steps, updates, before)
        self._random_until = 0 if self._has_policy else self._schedule.anchor_steps

    @property
    def ends_in_warm_up(self) -> bool:
        return self._schedule.anchor_steps >= self.total_steps > self.env_steps

    def updates_due(self, env_steps: int) -> int:
        return self._schedule.updates_due(env_steps)

    def steps_covered(self, updates: int) -> int:
        return self._schedule.steps_covered(updates)

    def achieved_ratio(self, updates: int) -> float | None:
        earning = self.env_steps - self._schedule.anchor_steps
        return max(updates - self._schedule.anchor_updates, 0) / earning if earning > 0 else None

    @property
    def _values(self) -> memoryview:
        return self._segment.memory.cast("q")

    def _slot(self, collector: int) -> memoryview:
        return self._values[2 + 3 * collector :]

    @property
    def env_steps(self) -> int:
        return self._ring.committed - self._other_rows

    @property
    def stopped(self) -> bool:
        return bool(self._values[STOP])

    @property
    def collection_over(self) -> bool:
        # Claims are read second: none is granted once the total is reached.
        return self.env_steps >= self.total_steps and not any(self._values[2 + CLAIMED :: 3])

    def allow(self, updates: int) -> bool:
        """Let collectors on as far as so many updates permit. True if they may now go further."""
        if updates < self._train.offline_updates:
            return False
        limit = self._schedule.step_limit(updates, self._lead, self.total_steps)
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

    def release(self, collector: int, unstored: int = 0) -> None:
        self._slot(collector)[CLAIMED] = unstored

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


class FreePacer(Pacer):
    """`train.updates_per_step=auto`: the ratio is only a bound, so nobody waits for the learner."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lead, self._updates = None, self._first_updates

    def updates_due(self, env_steps: int) -> int:
        """Nothing is owed for a step that has passed."""
        has_passed = env_steps < self.env_steps or self.collection_over
        return self._train.offline_updates if has_passed else super().updates_due(env_steps)

    def steps_covered(self, updates: int) -> int:
        return self.env_steps

    def allow(self, updates: int) -> bool:
        self._updates = updates
        return super().allow(updates)

    def state_dict(self) -> dict[str, Any]:
        """Without the updates that it could have made, which a fixed ratio would owe."""
        schedule, steps = self._schedule, self.env_steps
        if steps > schedule.anchor_steps:
            schedule = Schedule(schedule.ratio, steps, max(self._updates, schedule.anchor_updates))
        return {"env_steps": steps, "schedule": asdict(schedule)}
