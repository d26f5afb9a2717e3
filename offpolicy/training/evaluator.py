"""Evaluation on envs of its own, in the learner's process."""

from collections.abc import Callable
from typing import Any

from collectors.collector import Policy
from collectors.envs import Envs, Episode
from collectors.evaluation import EvaluationPlan, evaluate
from collectors.spaces import Spaces
from offpolicy.errors import ConfigError
from offpolicy.shared.weights import WeightsBoard
from offpolicy.training.collection import blaming


def require_fit(envs: Envs, spaces: Spaces) -> None:
    """An env can be played if it gives the actor's observations and takes its actions."""
    given = envs.spaces
    if (given.actor, given.low, given.high) != (spaces.actor, spaces.low, spaces.high):
        raise ConfigError(
            f"the policy has {spaces}, but the env that should run it has {given}. Check env.id, "
            "env.kwargs and eval.env_kwargs"
        )


class Evaluator:
    def __init__(
        self, envs: Envs, policy: Policy, board: WeightsBoard, give_up: Callable[[], bool]
    ) -> None:
        self._envs, self._policy, self._board, self._give_up = envs, policy, board, give_up

    def __call__(self, plan: EvaluationPlan) -> list[Episode]:
        news: Any = self._board.newer_than(0)
        self._policy.load(news[2])
        with blaming("evaluation"):
            return evaluate(self._envs, self._policy, plan, self._give_up)
