"""Small pictures of a MuJoCo env, without what makes software rendering slow."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

LEFT_OUT = ("mjRND_SHADOW", "mjRND_REFLECTION", "mjRND_SKYBOX", "mjRND_HAZE")
# Few triangles serve a small picture. Multisampling stays: it shows motion of less than a pixel.
QUALITY = {"numslices": 10, "numstacks": 6, "numquads": 1, "shadowsize": 0, "offsamples": 4}


def simulation_of(env: gym.Env) -> tuple[Any, Any] | None:
    """The model and the data, of a task from dm_control or of one that Gymnasium renders."""
    if "mujoco" not in sys.modules:
        return None
    inner: Any = env.unwrapped
    if hasattr(inner, "mujoco_renderer"):
        return inner.mujoco_renderer.model, inner.mujoco_renderer.data
    if type(inner).__module__.startswith("shimmy.dm_control"):
        return inner.physics.model.ptr, inner.physics.data.ptr
    return None


class MujocoCamera:
    def __init__(self, env: gym.Env, side: int) -> None:
        self._env, self._side = env, side
        self._renderer: Any = None

    def picture(self) -> np.ndarray:
        model, data = simulation_of(self._env) or (None, None)
        if self._renderer is None or self._renderer.model is not model:  # a reset may build anew
            self._open(model)
        self._renderer.update_scene(data, self._view)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _open(self, model: Any) -> None:
        import mujoco

        self.close()
        for name, value in QUALITY.items():
            setattr(model.vis.quality, name, value)
        model.vis.global_.offwidth = model.vis.global_.offheight = self._side
        self._renderer = mujoco.Renderer(model, self._side, self._side)
        for flag in LEFT_OUT:
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, flag)] = False
        self._view = self._chosen_view(model)

    def _chosen_view(self, model: Any) -> Any:
        """The camera that `env.kwargs` names. Otherwise one that follows the robot, if any."""
        import mujoco

        inner: Any = self._env.unwrapped
        if not (theirs := getattr(inner, "mujoco_renderer", None)):
            return inner.render_kwargs.get("camera_id", 0 if model.ncam else -1)
        if theirs.camera_id >= 0:
            return theirs.camera_id
        if (track := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")) >= 0:
            return track
        view = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, view)
        for name, value in (theirs.default_cam_config or {}).items():
            setattr(view, name, value)
        return view
