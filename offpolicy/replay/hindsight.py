"""Hindsight relabelling with the future strategy (Andrychowicz et al. 2017, arXiv:1707.01495)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from collectors.support.tree import to_numpy
from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring

# A goal env's compute_reward(achieved_goals, desired_goals, infos), a row each.
RewardFunction: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


def goal_fields(layout: Layout) -> tuple[str, list[str]]:
    """The field of the goal that a step achieved, and all fields that hold the desired goal."""
    achieved = [f"{group}.achieved_goal" for group in ("next_obs", "next_critic")]
    desired = [f"{group}.desired_goal" for group in ("obs", "next_obs", "critic", "next_critic")]
    achieved, desired = (
        [name for name in names if name in layout.fields] for names in (achieved, desired)
    )
    if not achieved or not desired:
        raise ValueError(
            "hindsight needs Dict observations with the arrays achieved_goal and desired_goal"
        )
    return achieved[0], desired


@dataclass(frozen=True)
class Relabelling:
    """Copies of all that the new rewards need, so that the env's function runs without the lock."""

    chosen: np.ndarray
    reached: np.ndarray  # what each step of each chosen row's window achieved, step by step
    goals: np.ndarray  # one for each chosen row
    stored_rewards: np.ndarray  # [steps, rows]

    def rewards(self, compute_reward: RewardFunction) -> np.ndarray:
        """[steps, rows], with those of the chosen rows paid for their new goals."""
        steps, count = len(self.stored_rewards), len(self.reached)
        infos = np.full(count, {}, dtype=object)  # infos are not stored
        paid = to_numpy(compute_reward(self.reached, np.concatenate([self.goals] * steps), infos))
        if paid.shape != (count,) or not np.isfinite(paid).all():
            raise ValueError(
                f"compute_reward must return one finite reward for each of {count} pairs of goals, "
                f"but gave the shape {paid.shape}, or a value that is not finite"
            )
        rewards = self.stored_rewards.copy()
        rewards[:, self.chosen] = paid.reshape(steps, -1)
        return rewards


def relabel(
    ring: Ring,
    window_slots: np.ndarray,
    rewards: np.ndarray,
    chosen: np.ndarray,
    future_slots: np.ndarray,
) -> tuple[dict[str, np.ndarray], Relabelling]:
    """Give the chosen rows the goals achieved in `future_slots`.

    window_slots and rewards are [steps, rows]. Returns the goal columns of all rows too.
    """
    achieved_field, desired_fields = goal_fields(ring.layout)
    achieved = ring.records[achieved_field]
    goals = achieved[future_slots]
    columns = {}
    for name in desired_fields:
        slots = window_slots[-1 if name.startswith("next_") else 0]
        columns[name] = ring.records[name][slots]
        columns[name][chosen] = goals
    reached = achieved[window_slots[:, chosen].ravel()]
    return columns, Relabelling(chosen, reached, goals, rewards)
