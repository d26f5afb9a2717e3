"""Chooses the rows of a batch. It runs on the host and touches only small columns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

import numpy as np

from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.episodes import EpisodeIndex
from offpolicy.replay.sampling.hindsight import GoalFunction, Relabelling
from offpolicy.replay.sampling.priorities import Priorities

REJECTION_ROUNDS = 8
RECENT_AMONG = 8  # a recent row is the newest of so many uniform draws


@dataclass(slots=True)
class Draw:
    """What to gather. It holds only until the ring's lock is released."""

    serials: np.ndarray  # of any shape, which the batch then has too
    slots: np.ndarray
    outcome_slots: np.ndarray | None = None  # the rows that supply next_obs and the flags
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # replace or join the fields
    # With hindsight, gives the columns that need the env's functions. Call it without the lock.
    relabelled: Callable[[GoalFunction, GoalFunction | None], dict[str, np.ndarray]] | None = None


class Sampler:
    """Every method expects the ring's lock to be held."""

    def __init__(self, ring: Ring, seed: int | None, priority_exponent: float | None) -> None:
        self._ring = ring
        self.priority_exponent = priority_exponent
        self.generator = np.random.default_rng(seed)

    @cached_property
    def _index(self) -> EpisodeIndex:
        return EpisodeIndex(self._ring)

    @cached_property
    def priorities(self) -> Priorities:
        if self.priority_exponent is None:
            raise ValueError("this buffer has no priorities; make it with sampler='prioritized'")
        return Priorities(self._ring, self.priority_exponent)

    def episodes(self) -> EpisodeIndex:
        return self._index.refresh()

    def draw(
        self,
        batch_size: int,
        batches: int = 1,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        beta: float = 0.4,
        hindsight: float = 0.0,
        recent: float = 0.0,
        one_step: np.ndarray | None = None,
    ) -> Draw:
        """Independent batches, end to end. Priorities take the place of `recent`.

        `one_step` may mark rows that are to look no further ahead than that.
        """
        ring, count = self._ring, batch_size * batches
        self._require_rows()
        columns = {}
        if self.priority_exponent is None:
            serials = self._uniform(count)
            if recent:
                serials = np.where(self.generator.random(count) < recent, self._new(count), serials)
        else:
            serials, masses = self.priorities.draw(count, self.generator)
            masses = masses.reshape(batches, batch_size)
            # (N * P) ** -beta, over the largest such weight in the batch.
            weights = (masses.min(axis=1, keepdims=True) / masses) ** beta
            columns["weights"] = weights.astype(np.float32).ravel()
        draw = Draw(serials, ring.slots(serials), None, columns)
        if gamma is not None or hindsight:
            chosen = np.arange(count).reshape(batches, batch_size)[
                :, : round(hindsight * batch_size)
            ]
            self._look_ahead(draw, n_step, gamma, chosen.ravel(), one_step)
        return draw

    def as_drawn(self, serials: np.ndarray, hindsight: float) -> Draw:
        """These very rows, with that share of them relabelled at random."""
        draw = Draw(serials, self._ring.slots(serials))
        if hindsight:
            self._look_ahead(
                draw, 1, None, np.flatnonzero(self.generator.random(len(serials)) < hindsight)
            )
        return draw

    def _look_ahead(
        self,
        draw: Draw,
        n_step: int,
        gamma: float | None,
        chosen: np.ndarray,
        one_step: np.ndarray | None = None,
    ) -> None:
        """Add n-step returns if there is a `gamma`, and goals from the future for `chosen`."""
        ring, index, columns = self._ring, self.episodes(), draw.columns
        positions, following = index.locate(draw.slots)
        # [steps, rows]. A window that its episode cuts short repeats its last row.
        ahead = np.minimum(np.arange(min(n_step, following.max() + 1))[:, None], following)
        if one_step is not None:
            ahead[:, one_step] = 0
        window = ring.slots(index.serials_at(positions + ahead))
        rewards = ring.records["rewards"][window]
        if gamma is not None:
            columns["rewards"], columns["discounts"] = n_step_returns(rewards, ahead[-1], gamma)
            draw.outcome_slots = window[-1]
        if len(chosen):
            later = (self.generator.random(len(chosen)) * (following[chosen] + 1)).astype(np.int64)
            future = ring.slots(index.serials_at(positions[chosen] + later))
            relabelling = Relabelling(ring, window, chosen, future)
            columns |= relabelling.goal_columns
            draw.relabelled = partial(_relabelled, relabelling, rewards, ahead[-1], gamma)

    def draw_sequences(self, count: int, length: int) -> Draw:
        """Windows [count, length], uniform over all that lie within one episode."""
        if self.priority_exponent is not None:
            raise ValueError(
                "sample_sequences does not combine with sampler='prioritized', because a "
                "priority belongs to one row. Use a uniform buffer"
            )
        self._require_rows()
        ring, index = self._ring, self.episodes()
        starts = np.empty(0, np.int64)
        for _ in range(REJECTION_ROUNDS):
            positions, following = index.locate(ring.slots(self._uniform(2 * count)))
            starts = np.append(starts, positions[following >= length - 1])[:count]
            if len(starts) == count:
                break
        else:  # such windows are rare, so list them all
            positions, following = index.locate(ring.slots(np.arange(ring.oldest, ring.committed)))
            if following.max() < length - 1:
                raise ValueError(
                    f"length is {length}, but the longest episode held has {following.max() + 1} "
                    "rows. Ask for less, and pass env_ids to add() so that rows form episodes"
                )
            starts = self.generator.choice(positions[following >= length - 1], count)
        serials = index.serials_at(starts[:, None] + np.arange(length))
        return Draw(serials, ring.slots(serials))

    def _uniform(self, count: int) -> np.ndarray:
        # Generator.integers takes three times as long.
        serials = (self.generator.random(count) * len(self._ring)).astype(np.int64)
        serials += self._ring.oldest
        return serials

    def _new(self, count: int) -> np.ndarray:
        """Their ages scale with the rows held, so one setting suits short runs and long ones."""
        return self._uniform(RECENT_AMONG * count).reshape(RECENT_AMONG, count).max(axis=0)

    def _require_rows(self) -> None:
        if not len(self._ring):
            raise ValueError("the buffer is empty; add rows before sampling")


def _relabelled(
    relabelling: Relabelling,
    rewards: np.ndarray,
    last: np.ndarray,
    gamma: float | None,
    compute_reward: GoalFunction,
    compute_terminated: GoalFunction | None,
) -> dict[str, np.ndarray]:
    relabelling.pay(rewards, compute_reward)
    columns = relabelling.end(last, compute_terminated) if compute_terminated else {}
    if gamma is None:
        return columns | {"rewards": rewards[0]}
    columns["rewards"], columns["discounts"] = n_step_returns(rewards, last, gamma)
    return columns


def n_step_returns(
    rewards: np.ndarray, last: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Discounted sums of rewards [n, rows] up to step `last` [rows], and gamma ** (last + 1)."""
    steps, powers = _powers(len(rewards), gamma)
    return np.add.reduce(rewards * powers[:-1, None] * (steps <= last)), powers.take(last + 1)


@lru_cache(16)
def _powers(n_step: int, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(n_step)[:, None], (gamma ** np.arange(n_step + 1.0)).astype(np.float32)
