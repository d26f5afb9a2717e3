"""`eval.video`: a short clip of each evaluation's first episode, for TensorBoard."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from collectors.collector import Policy
from collectors.errors import UnusableEnvError
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.env_setup import EnvJob
from offpolicy.console import warn
from offpolicy.evaluation.render import Film
from offpolicy.extras import require_extra
from offpolicy.shared.weights import WeightsBoard

MOST_FRAMES, MOST_FPS, LONGEST_SIDE = 200, 20.0, 240


def require_filmable(job: EnvJob, policy: Policy) -> None:
    require_extra("video")
    list(Film(job, policy, EvaluationPlan(episodes=1, max_steps=1, seed=0), MOST_FPS).frames())


class Clips:
    def __init__(
        self, job: EnvJob, policy: Policy, board: WeightsBoard, give_up: Callable[[], bool]
    ) -> None:
        self._job, self._policy, self._board, self._give_up = job, policy, board, give_up

    def __call__(self, plan: EvaluationPlan) -> bytes:
        """A GIF, or nothing: a lost clip is no reason to lose the run."""
        from offpolicy.evaluation.video import gif

        news: Any = self._board.newer_than(0)
        self._policy.load(news[2])
        film = Film(self._job, self._policy, replace(plan, episodes=1), MOST_FPS)
        try:
            with closing(film.frames(self._give_up)) as frames:
                return gif(islice(frames, MOST_FRAMES), LONGEST_SIDE)
        except UnusableEnvError as error:
            if not self._give_up():
                warn(f"{error}. Training goes on")
            return b""
