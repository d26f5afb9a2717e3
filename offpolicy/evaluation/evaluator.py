"""Evaluation on envs of its own, in the learner's process."""

from collections.abc import Callable
from typing import Any

from collectors.collector import Policy
from collectors.envs.adapter import Envs, Episode
from collectors.evaluation import EvaluationPlan, evaluate
from offpolicy.collection.failures import blaming
from offpolicy.shared.weights import WeightsBoard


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
