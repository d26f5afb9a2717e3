"""A goal env's own functions, tried before training and brought into the form that batches need.

Stable-Baselines3 calls `compute_reward` with batches. Gymnasium-Robotics' `compute_terminated`, and
many a hand-written function, take one goal, and given a batch they return one wrong number.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from collectors.envs.adapter import Envs
from collectors.envs.checks import FormError, as_array
from collectors.errors import UnusableEnvError
from collectors.exploration import Exploration
from collectors.support.tree import leaves, map_leaves, undotted

# Takes achieved goals, desired goals and infos, a row each, and gives a number for each row.
GoalFunction: TypeAlias = Callable[[Any, Any, np.ndarray], Any]

TRIAL_STEPS = 7


class GoalFunctions(NamedTuple):
    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None  # None if no goal ever ends an episode
    warnings: list[str]


class _WatchedInfo(dict[str, Any]):
    """An empty info that notes which keys are asked for."""

    def __init__(self) -> None:
        self.asked: set[str] = set()

    def __missing__(self, key: str) -> Any:
        self.asked.add(key)
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return False

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return default


def goal_functions(envs: Envs, seed: int) -> GoalFunctions:
    """Resets the envs and takes a few steps, since a function may read what those set."""
    if envs.find_attribute("compute_reward") is None:
        raise UnusableEnvError(
            "replay.hindsight is set, but the env has no compute_reward(achieved_goal, "
            "desired_goal, info). Add one, or remove the setting"
        )
    achieved, desired, paid = _try_steps(envs, seed)
    # Each goal as it was set, and then each as just achieved.
    pairs = tuple(
        map_leaves(lambda *halves: np.concatenate(halves), *both)
        for both in ((achieved, achieved), (desired, achieved))
    )
    info = _WatchedInfo()
    compute_reward, rewards = _batched(envs, "compute_reward", pairs, info)
    compute_terminated = None
    if envs.find_attribute("compute_terminated") is not None:
        with contextlib.suppress(NotImplementedError):  # as in a base class
            function, flags = _batched(envs, "compute_terminated", pairs, info)
            compute_terminated = function if flags.any() else None

    warnings, computed = [], rewards[: len(paid)]
    differing = np.flatnonzero(~np.isclose(computed, paid, rtol=1e-3, atol=1e-4))
    if info.asked and len(differing):
        raise _needs_info("compute_reward", info)
    if info.asked:
        warnings.append(
            f"the env's goal functions read {sorted(info.asked)} from info, which hindsight lacks"
        )
    for row in differing[:1]:
        raise UnusableEnvError(
            f"a step paid {paid[row]:.4g} where compute_reward gives {computed[row]:.4g}, so "
            "relabelled rows would be paid by another rule. Have compute_reward give the whole "
            "reward, also in any wrapper that changes it, or remove replay.hindsight"
        )
    return GoalFunctions(compute_reward, compute_terminated, warnings)


def _try_steps(envs: Envs, seed: int) -> tuple[Any, Any, np.ndarray]:
    """The goals achieved and desired, and the rewards, of the first env's steps."""
    exploration = Exploration(envs.spaces, envs.count, 1.0, seed)
    steps: list[tuple[Any, ...]] = []
    envs.restart(seed)
    with envs.scope:
        while len(steps) < TRIAL_STEPS:
            desired = _goal(envs.observe(), "desired_goal")
            step = envs.step(exploration.random_actions())
            if step.valid is None or step.valid[0]:
                steps.append((_goal(step.next_views, "achieved_goal"), desired, step.rewards))
    return map_leaves(lambda *columns: np.stack([column[0] for column in columns]), *steps)


def _goal(views: Mapping[str, Any], key: str) -> Any:
    parts = {name: values for view in views.values() for name, values in view.items()}
    return undotted(parts)[key]


def _batched(
    envs: Envs, name: str, pairs: tuple[Any, ...], info: _WatchedInfo
) -> tuple[GoalFunction, np.ndarray]:
    """The function in the faster form that is right, and its results on the pairs."""
    own = envs.find_attribute(name)

    def at_once(achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        with envs.scope:
            return as_array(own(achieved, desired, infos), infos.shape, float, "result")

    def row_by_row(achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        with envs.scope:
            results = list(map(own, _rows(achieved), _rows(desired), infos))
        return as_array(results, infos.shape, float, "result")

    infos = np.full(2 * TRIAL_STEPS, None)
    infos.fill(info)
    results: dict[GoalFunction, np.ndarray] = {}
    for form in (at_once, row_by_row):
        try:
            results[form] = form(
                map_leaves(np.copy, pairs[0]), map_leaves(np.copy, pairs[1]), infos
            )
        except NotImplementedError:
            raise
        except Exception as error:
            failure = error
    if not results and info.asked:
        raise _needs_info(name, info)
    if not results:
        cause = str(failure) if isinstance(failure, FormError) else repr(failure)
        raise UnusableEnvError(
            f"the env's {name}(achieved_goal, desired_goal, info) works neither on a batch of "
            f"goals nor on one ({cause}). It must give one number for each goal"
        ) from failure
    if len(results) == 2 and np.allclose(
        results[at_once], results[row_by_row], rtol=1e-4, atol=1e-6
    ):
        del results[row_by_row]
    function, values = results.popitem()
    if not np.isfinite(values).all():
        raise UnusableEnvError(f"the env's {name} gave a value that is not finite; correct it")
    return function, values


def _rows(goals: Any) -> Iterator[Any]:
    """Each goal as an env's own step has it, in which a Discrete one is an int."""
    columns = map_leaves(
        lambda column: column.tolist() if column.ndim == 1 else list(column), goals
    )
    count = len(next(leaves(columns))[1])
    return (map_leaves(itemgetter(row), columns) for row in range(count))


def _needs_info(name: str, info: _WatchedInfo) -> UnusableEnvError:
    return UnusableEnvError(
        f"the env's {name} reads {sorted(info.asked)} from info, which the replay does not store, "
        "so relabelled rows would be wrong. Move those values into achieved_goal, with a matching "
        "entry in desired_goal, or remove replay.hindsight"
    )
