"""`env.pixels`: an env's picture in the place of its observation."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from PIL import Image

from collectors.envs.checks import RENDER_REMEDY, as_picture
from collectors.envs.single.mujoco_camera import MujocoCamera, simulation_of
from collectors.errors import UnusableEnvError
from collectors.support.display import DEFAULT_FPS

PIXELS, STATE = "pixels", "state"
SHOWN_SIDE = 240


class Camera(Protocol):
    def note_reset(self) -> None: ...
    def picture(self) -> np.ndarray: ...
    def close(self) -> None: ...


class OwnRendering:
    """The env's `render`, with each pixel the mean of those that it covers."""

    def __init__(self, env: gym.Env, side: int) -> None:
        self._env, self._side = env, side

    def note_reset(self) -> None:
        """The env sees to that."""

    def picture(self) -> np.ndarray:
        image = Image.fromarray(as_picture(self._env.render()))
        return np.asarray(image.resize((self._side, self._side), Image.Resampling.BOX))

    def close(self) -> None:
        """It holds nothing."""


class Pixels(gym.Wrapper):
    """With `keeps_state`, the observation is a Dict of the picture and the env's own.

    It renders once in `stride` steps and at an episode's end, which is all that a repeat reads.
    """

    def __init__(self, env: gym.Env, side: int, stride: int, keeps_state: bool) -> None:
        super().__init__(env)
        self._stride, self._keeps_state, self._steps = stride, keeps_state, 0
        kind = MujocoCamera if simulation_of(env) else OwnRendering
        self._camera: Camera = kind(env, side)
        space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        both = {PIXELS: space, STATE: env.observation_space}
        self.observation_space = gym.spaces.Dict(both) if keeps_state else space
        self.metadata = {"render_fps": DEFAULT_FPS, **(env.metadata or {})}
        self.metadata["render_modes"] = [self.render_mode]

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        try:
            self._camera.note_reset()
            self._picture, self._steps = self._camera.picture(), 0
        except Exception as error:
            cause = str(error) if isinstance(error, UnusableEnvError) else repr(error)
            raise UnusableEnvError(f"env.pixels cannot render: {cause}. {RENDER_REMEDY}") from error
        return self._observation(obs), info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if terminated or truncated or self._steps % self._stride == 0:
            self._picture = self._camera.picture()
        return self._observation(obs), reward, terminated, truncated, info

    def render(self) -> Any:
        """What the policy sees, enlarged. A second renderer would take OpenGL's context."""
        factor = max(SHOWN_SIDE // len(self._picture), 1)
        return self._picture.repeat(factor, 0).repeat(factor, 1)

    def close(self) -> None:
        self._camera.close()
        self.env.close()

    def _observation(self, obs: Any) -> Any:
        return {PIXELS: self._picture, STATE: obs} if self._keeps_state else self._picture
