"""`eval.video`: a short clip of each evaluation's first episode, for TensorBoard."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice

from collectors.collector import ActingPolicy
from collectors.errors import UnusableEnvError
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.interface import Evaluate
from offpolicy.console import warn
from offpolicy.evaluation.render import RenderJob
from offpolicy.extras import require_extra

MAX_FRAMES, MAX_FPS, MAX_SIDE = 200, 20.0, 240


class Clips:
    """Making it raises if the env cannot be filmed."""

    def __init__(
        self, env_setup: EnvSetup, policy: ActingPolicy, should_stop: Callable[[], bool]
    ) -> None:
        self._env_setup, self._policy = env_setup, policy
        require_extra("video")
        one_frame = EvaluationPlan(episodes=1, max_steps=1, seed=0)
        list(RenderJob(env_setup, policy, one_frame, MAX_FPS).frames(should_stop))

    def __call__(self, request: Evaluate, should_stop: Callable[[], bool]) -> bytes:
        """A GIF, or nothing: a lost clip is no reason to lose the run."""
        from offpolicy.evaluation.video import gif  # it needs the extra

        self._policy.load(request.weights)
        job = RenderJob(self._env_setup, self._policy, replace(request.plan, episodes=1), MAX_FPS)
        try:
            with closing(job.frames(should_stop)) as frames:
                return gif(islice(frames, MAX_FRAMES), MAX_SIDE)
        except UnusableEnvError as error:
            if not should_stop():
                warn(f"{error}. Training goes on")
            return b""
