"""Evaluation on envs of its own, in the learner's process."""

from collections.abc import Callable
from typing import Any

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs, Episode
from collectors.evaluation import EvaluationPlan, evaluate
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.shared.weights import WeightsBoard


class Evaluator:
    def __init__(
        self, envs: Envs, policy: ActingPolicy, board: WeightsBoard, should_stop: Callable[[], bool]
    ) -> None:
        self._envs, self._policy, self._board, self._should_stop = envs, policy, board, should_stop

    def __call__(self, plan: EvaluationPlan) -> list[Episode]:
        news: Any = self._board.newer_than(0)
        self._policy.load(news[2])
        with attribute_errors_to("evaluation"):
            return evaluate(self._envs, self._policy, plan, self._should_stop)
