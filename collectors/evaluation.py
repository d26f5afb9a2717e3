"""Runs a policy without exploration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs, Episode


@dataclass(frozen=True)
class EvaluationPlan:
    episodes: int
    max_steps: int
    seed: int


def evaluate(
    envs: Envs, policy: ActingPolicy, plan: EvaluationPlan, should_stop: Callable[[], bool]
) -> list[Episode]:
    """Play in rounds of one episode an env, so that short episodes are not counted more often.

    Returns nothing if it gave up.
    """
    played: list[Episode] = []
    while len(played) < plan.episodes:
        envs.restart(plan.seed + len(played))
        wanted = np.arange(min(envs.count, plan.episodes - len(played)))
        ended: dict[int, Episode] = {}
        for _ in range(plan.max_steps):
            if should_stop():
                return []
            if episodes := envs.step(policy(envs.observe()["obs"])).episodes:
                ended = episodes | ended
                if ended.keys() >= set(wanted):
                    break
        ended = envs.episodes_so_far(wanted) | ended
        played += [ended[index] for index in wanted.tolist()]
    return played
