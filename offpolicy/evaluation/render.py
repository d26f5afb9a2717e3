"""Films a policy without a display. A process of its own renders, since a driver can crash."""

import os
import sys
import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.envs.checks import RENDER_REMEDY, as_picture
from collectors.errors import UnusableEnvError
from collectors.evaluation import EvaluationPlan, evaluate
from collectors.support.display import DEFAULT_FPS, has_display
from collectors.support.process import ONE_THREAD, Child, end_children, protect_closing
from offpolicy.collection.env_setup import EnvSetup

SILENT_SECONDS = 60.0
LOOK_SECONDS = 0.25


@dataclass(frozen=True)
class RenderJob:
    env_setup: EnvSetup  # one for rendering
    policy: ActingPolicy
    plan: EvaluationPlan
    max_fps: float  # steps are skipped to stay below it

    def frames(
        self, should_stop: Callable[[], bool] = lambda: False
    ) -> Generator[tuple[np.ndarray, float], None, None]:
        """Each frame with the frames a second. Raises `UnusableEnvError` if there are none."""
        child, silence = Child(_shoot, self, variables=ONE_THREAD | _quiet_variables()), 0.0
        limit = max(SILENT_SECONDS, self.env_setup.seconds_to_start)
        try:
            while not should_stop():
                if not child.connection.poll(LOOK_SECONDS):
                    if (silence := silence + LOOK_SECONDS) > limit:
                        raise _cannot_render(f"no frame came for {limit:g} s")
                    continue
                try:
                    message, silence = child.connection.recv(), 0.0
                except (EOFError, OSError):
                    raise _cannot_render(f"its process {child.exit_description()}") from None
                if message is None:
                    return
                if isinstance(message, str):
                    raise _cannot_render(message)
                yield message
        finally:
            end_children([child], patience=0.2, closing=2.0)


def _cannot_render(cause: str) -> UnusableEnvError:
    return UnusableEnvError(f"the env cannot be filmed: {cause.rstrip('.')}. {RENDER_REMEDY}")


class _Camera:
    """A policy that takes a picture before it acts."""

    def __init__(self, job: RenderJob, envs: Envs, connection: Connection) -> None:
        self._policy, self.load = job.policy, job.policy.load
        self._envs, self._connection = envs, connection
        fps = float(envs.frames_per_second or DEFAULT_FPS)
        self._stride = int(np.ceil(fps / job.max_fps))
        self._fps, self._steps = fps / self._stride, 0

    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> np.ndarray:
        if self._steps % self._stride == 0:
            self._connection.send((as_picture(self._envs.render()), self._fps))
        self._steps += 1
        return self._policy(obs)


def _shoot(connection: Connection, job: RenderJob) -> None:
    warnings.simplefilter("ignore")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # stdout is for the command's results
    try:
        with closing(job.env_setup.build(own_process=True)) as envs:
            evaluate(envs, _Camera(job, envs, connection), job.plan)
            protect_closing()
        connection.send(None)
    except Exception as error:
        own = isinstance(error, UnusableEnvError)
        connection.send(str(error.__cause__ or error) if own else repr(error))


def _quiet_variables() -> dict[str, str]:
    """Unless told otherwise, pygame asks for a window, and greets on stdout."""
    variables = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy"}
    if not has_display():
        variables["SDL_VIDEODRIVER"] = "dummy"
    return {name: value for name, value in variables.items() if name not in os.environ}
