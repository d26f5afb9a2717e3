"""`eval.video`: a short clip of each evaluation's first episode, for TensorBoard."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from collectors.collector import ActingPolicy
from collectors.errors import UnusableEnvError
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.console import warn
from offpolicy.evaluation.render import RenderJob
from offpolicy.extras import require_extra
from offpolicy.shared.weights import WeightsBoard

MAX_FRAMES, MAX_FPS, MAX_SIDE = 200, 20.0, 240


def require_filmable(job: EnvSetup, policy: ActingPolicy) -> None:
    require_extra("video")
    list(RenderJob(job, policy, EvaluationPlan(episodes=1, max_steps=1, seed=0), MAX_FPS).frames())


class Clips:
    def __init__(
        self,
        job: EnvSetup,
        policy: ActingPolicy,
        board: WeightsBoard,
        should_stop: Callable[[], bool],
    ) -> None:
        self._job, self._policy, self._board, self._should_stop = job, policy, board, should_stop

    def __call__(self, plan: EvaluationPlan) -> bytes:
        """A GIF, or nothing: a lost clip is no reason to lose the run."""
        from offpolicy.evaluation.video import gif

        news: Any = self._board.newer_than(0)
        self._policy.load(news[2])
        film = RenderJob(self._job, self._policy, replace(plan, episodes=1), MAX_FPS)
        try:
            with closing(film.frames(self._should_stop)) as frames:
                return gif(islice(frames, MAX_FRAMES), MAX_SIDE)
        except UnusableEnvError as error:
            if not self._should_stop():
                warn(f"{error}. Training goes on")
            return b""
