"""Hindsight relabelling with the future strategy (Andrychowicz et al. 2017, arXiv:1707.01495)."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from collectors.support.tree import map_leaves, to_numpy, undotted
from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring

# A goal env's compute_reward or compute_terminated(achieved_goals, desired_goals, infos).
GoalFunction: TypeAlias = Callable[[Any, Any, np.ndarray], Any]


class GoalFields(NamedTuple):
    achieved: str  # where a step's achieved goal is
    desired: list[str]  # everywhere that the desired goal is, first as the step began
    leaves: list[str]  # to append to those: "" for a plain goal, or such as ".position"


def goal_fields(layout: Layout) -> GoalFields:
    layout = layout.added

    def shapes(prefix: str) -> dict[str, tuple[int, ...]]:
        inside = [name for name in layout.fields if f"{name}.".startswith(f"{prefix}.")]
        return {name.removeprefix(prefix): layout.fields[name].spec.shape for name in inside}

    achieved = [f"{group}.achieved_goal" for group in ("next_obs", "next_critic")]
    desired = [f"{group}.desired_goal" for group in ("obs", "critic", "next_obs", "next_critic")]
    achieved, desired = (list(filter(shapes, names)) for names in (achieved, desired))
    if not achieved or not desired:
        raise ValueError(
            "hindsight needs Dict observations with achieved_goal and desired_goal, among the keys "
            "that the actor or the critics see"
        )
    for name in desired:
        if shapes(name) != shapes(achieved[0]):
            raise ValueError(
                f"hindsight needs the same parts and shapes in {name} as in {achieved[0]}"
            )
    return GoalFields(achieved[0], desired, list(shapes(achieved[0])))


class Relabelling:
    """Gives the chosen rows the goals achieved in `future_slots`.

    Making it needs the ring's lock. It takes copies, so that the env's functions run without that.
    `window` is [steps, rows], and a window that is cut short repeats its last row.
    """

    def __init__(
        self, ring: Ring, window: np.ndarray, chosen: np.ndarray, future_slots: np.ndarray
    ) -> None:
        fields, records = goal_fields(ring.layout), ring.records

        def goals(name: str, slots: np.ndarray) -> Any:
            return undotted(
                {leaf[1:]: ring.observed(name + leaf, slots, True) for leaf in fields.leaves}
            )

        self._chosen, self._steps = chosen, len(window)
        self._reached = goals(fields.achieved, window[:, chosen].ravel())
        self._new_goals = goals(fields.achieved, np.tile(future_slots, len(window)))
        self._old_goals = goals(fields.desired[0], window[-1, chosen])
        self._dones, self._truncated = (
            records[name][window[-1]] for name in ("dones", "truncated")
        )
        self.goal_columns = {}
        for name in fields.desired:
            slots = window[-1 if name.startswith("next_") else 0]
            for leaf in fields.leaves:
                column = self.goal_columns[name + leaf] = ring.observed(name + leaf, slots)
                goal = ring.observed(fields.achieved + leaf, future_slots, newest=True)
                column[chosen] = np.expand_dims(goal, tuple(range(1, 1 + column.ndim - goal.ndim)))

    def pay(self, rewards: np.ndarray, compute_reward: GoalFunction) -> None:
        """Rewrite the chosen columns of `rewards`, which is [steps, rows]."""
        count = self._steps * len(self._chosen)
        paid = _call(compute_reward, "compute_reward", self._reached, self._new_goals, count)
        rewards[:, self._chosen] = paid.reshape(self._steps, -1)

    def end(self, last: np.ndarray, compute_terminated: GoalFunction) -> dict[str, np.ndarray]:
        """All rows' flags. It lowers `last`, each window's last step, to where a goal ends it."""
        chosen, count, name = self._chosen, len(self._chosen), "compute_terminated"
        ends = _call(compute_terminated, name, self._reached, self._new_goals, self._steps * count)
        ends = ends.reshape(self._steps, count) != 0
        last[chosen] = np.where(ends.any(0), ends.argmax(0), last[chosen])
        # An ending that the old goal does not explain, such as a fall, stands under any goal.
        stored = self._dones[chosen] > self._truncated[chosen]
        if len(rows := np.flatnonzero(stored)):
            reached = map_leaves(lambda column: column[-count:][rows], self._reached)
            old_goals = map_leaves(lambda column: column[rows], self._old_goals)
            stored[rows] = _call(compute_terminated, name, reached, old_goals, len(rows)) == 0
        terminated = ends.any(0) | stored
        self._dones[chosen] = np.maximum(self._dones[chosen], terminated)
        self._truncated[chosen] = self._dones[chosen] * ~terminated
        return {"dones": self._dones, "truncated": self._truncated}


def _call(function: GoalFunction, name: str, achieved: Any, desired: Any, count: int) -> np.ndarray:
    infos = np.full(count, {}, dtype=object)  # infos are not stored
    achieved, desired = map_leaves(np.copy, (achieved, desired))  # the function may change them
    results = to_numpy(function(achieved, desired, infos))
    if results.shape not in ((count,), (count, 1)) or not np.isfinite(results).all():
        raise ValueError(
            f"{name} must return one finite value for each of {count} pairs of goals, but gave "
            f"the shape {results.shape}, or a value that is not finite"
        )
    return results.reshape(count)
