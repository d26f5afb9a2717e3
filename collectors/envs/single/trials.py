"""Short experiments on envs that are thrown away afterwards."""

import copy
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Env

from collectors.errors import UnusableEnvError
from collectors.support.isolation import seed_global_generators
from collectors.support.tree import leaves

TRIAL_STEPS = 5


def waiting_share(env: Env) -> float:
    """How much of a step's time needs no core."""
    env.reset()
    shares: list[float] = []
    deadline = time.perf_counter() + 0.1
    while len(shares) < 21 and time.perf_counter() < deadline:
        action = env.action_space.sample()
        start, start_cpu, waits = time.perf_counter(), time.process_time(), _waits()
        _, _, terminated, truncated, _ = env.step(action)
        share = 1 - (time.process_time() - start_cpu) / (time.perf_counter() - start)
        shares.append(share * (_waits() > waits))  # on a busy machine, any step queues for a core
        if terminated or truncated:
            env.reset()
    return float(np.median(shares))


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def share_state(env: Env, other: Env) -> bool | None:
    """Whether using one env changes what the other returns. None if that varies anyway."""
    actions = [env.action_space.sample() for _ in range(TRIAL_STEPS)]

    def disturb() -> None:
        other.reset(seed=1)
        other.step(other.action_space.sample())

    alone = _trajectory(env, actions, lambda: None)
    if not same_values(alone, _trajectory(env, actions, lambda: None)):
        return None
    if same_values(alone, _trajectory(env, actions, disturb)):
        return False
    # Unless it has changed by itself meanwhile, as with a curriculum.
    return same_values(alone, _trajectory(env, actions, lambda: None)) or None


def require_own_worlds(env: Env, other: Env, remedy: str) -> None:
    if share_state(env, other):
        raise UnusableEnvError(
            "two of these envs in one process disturb each other, so their rows would be false. "
            + remedy
        )


def same_values(first: Any, second: Any) -> bool:
    ours, theirs = dict(leaves(first)), dict(leaves(second))
    return ours.keys() == theirs.keys() and all(
        np.array_equal(ours[key], theirs[key]) for key in ours
    )


def _trajectory(env: Env, actions: list[Any], between: Callable[[], None]) -> tuple[Any, ...]:
    seed_global_generators(0)
    seen = [copy.deepcopy(env.reset(seed=0)[0])]
    for number, action in enumerate(actions):
        between()
        seed_global_generators(number)  # drawing from the same generators is no shared world
        obs, reward, terminated, truncated, _ = env.step(copy.deepcopy(action))
        seen.append(copy.deepcopy((obs, reward)))
        if terminated or truncated:
            break
    return tuple(seen)
