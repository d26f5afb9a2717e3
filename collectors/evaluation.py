"""Runs a policy without exploration."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import CutEpisode, Envs, Episode


@dataclass(frozen=True)
class EvaluationPlan:
    episodes: int
    max_steps: int
    seed: int


class EvaluationRun:
    """Plays in rounds of one episode an env, so that short episodes are not counted more often.

    It is advanced a little at a time, so that its caller can attend to other things in between.
    """

    def __init__(self, envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> None:
        self._scope = envs.scope
        self._played: list[Episode] = []
        self._steps = self._play(envs, policy, plan)

    def advance(self, seconds: float) -> list[Episode] | None:
        """Take at least one step. Returns the episodes once all are played."""
        deadline = time.monotonic() + seconds
        with self._scope:
            for _ in self._steps:
                if time.monotonic() >= deadline:
                    return None
        return self._played

    def _play(self, envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> Iterator[None]:
        played = self._played
        while len(played) < plan.episodes:
            envs.restart(plan.seed + len(played))
            wanted = np.arange(min(envs.count, plan.episodes - len(played)))
            ended: dict[int, Episode] = {}
            for _ in range(plan.max_steps):
                if episodes := envs.step(policy(envs.observe()["obs"])).episodes:
                    ended = episodes | ended
                    if ended.keys() >= set(wanted):
                        break
                yield
            cut = envs.episodes_so_far(wanted)
            ended = {index: CutEpisode(*episode) for index, episode in cut.items()} | ended
            played += [ended[index] for index in wanted.tolist()]
            yield


def evaluate(envs: Envs, policy: ActingPolicy, plan: EvaluationPlan) -> list[Episode]:
    return EvaluationRun(envs, policy, plan).advance(math.inf) or []
