"""Hindsight relabelling with the future strategy (Andrychowicz et al. 2017, arXiv:1707.01495)."""

from collections.abc import Callable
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


def relabel(
    ring: Ring,
    window_slots: np.ndarray,
    rewards: np.ndarray,
    chosen: np.ndarray,
    future_slots: np.ndarray,
    compute_reward: RewardFunction,
) -> dict[str, np.ndarray]:
    """Give the chosen rows the goals achieved in `future_slots`, and rewrite their `rewards`.

    window_slots and rewards are [steps, rows]. Returns the goal columns of all rows.
    """
    achieved_field, desired_fields = goal_fields(ring.layout)
    achieved = ring.records[achieved_field]
    goals = achieved[future_slots]
    steps = len(window_slots)
    count = len(chosen) * steps
    infos = np.full(count, {}, dtype=object)  # infos are not stored
    reached = achieved[window_slots[:, chosen].ravel()]
    paid = to_numpy(compute_reward(reached, np.concatenate([goals] * steps), infos))
    if paid.shape != (count,) or not np.isfinite(paid).all():
        raise ValueError(
            f"compute_reward must return one finite reward for each of {count} pairs of goals, "
            f"but gave the shape {paid.shape}, or a value that is not finite"
        )
    rewards[:, chosen] = paid.reshape(steps, -1)
    columns = {}
    for name in desired_fields:
        slots = window_slots[-1 if name.startswith("next_") else 0]
        columns[name] = ring.records[name][slots]
        columns[name][chosen] = goals
    return columns
