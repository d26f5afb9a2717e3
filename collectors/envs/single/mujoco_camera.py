"""Small pictures of a MuJoCo env, without what makes software rendering slow."""

import math
import os
import sys
import zlib
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

LEFT_OUT = ("mjRND_SHADOW", "mjRND_REFLECTION", "mjRND_SKYBOX", "mjRND_HAZE")
# Few triangles serve a small picture.
QUALITY = {"numslices": 10, "numstacks": 6, "numquads": 1, "shadowsize": 0, "offsamples": 4}
# A small picture is the mean of a larger one, so that it shows motion of less than a pixel.
LEAST_SIDE = 48
UPLOADED = ("hfield_data", "tex_data", "mesh_vert")
MAX_GEOMS = 10_000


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
    """`mujoco.Renderer` would use the backend that was named when MuJoCo was first imported.

    An env's module or the user's script may well have imported it before one was chosen.
    """

    def __init__(self, env: gym.Env, side: int) -> None:
        self._env, self._factor = env, math.ceil(LEAST_SIDE / side)
        self._side = side * self._factor
        self._model: Any = None
        self._assets: list[int] = []
        self._opened = ExitStack()

    def note_reset(self) -> None:
        """A reset may build a new model, or change what the renderer has a copy of."""
        model, _ = simulation_of(self._env) or (None, None)
        assets = [zlib.crc32(getattr(model, name)) for name in UPLOADED]
        if self._model is not model or assets != self._assets:
            self._open(model)
            self._assets = assets

    def picture(self) -> np.ndarray:
        import mujoco

        # Gymnasium-Robotics moves its goals' markers only here.
        getattr(self._env.unwrapped, "_render_callback", lambda: None)()
        model, data = simulation_of(self._env) or (None, None)
        self._gl.make_current()
        everything, frame = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjrRect(0, 0, self._side, self._side)
        mujoco.mjv_updateScene(model, data, self._shown, None, self._view, everything, self._scene)
        mujoco.mjr_render(frame, self._scene, self._context)
        bottom_up = np.empty((self._side, self._side, 3), np.uint8)
        mujoco.mjr_readPixels(bottom_up, None, frame, self._context)
        return np.array(Image.fromarray(bottom_up[::-1]).reduce(self._factor))

    def close(self) -> None:
        self._opened.close()
        self._model = None

    def _open(self, model: Any) -> None:
        import mujoco

        self.close()
        for name, value in QUALITY.items():
            setattr(model.vis.quality, name, value)
        model.vis.global_.offwidth = model.vis.global_.offheight = self._side
        backend = os.environ.get("MUJOCO_GL", "").lower()
        library = import_module(f"mujoco.{backend}") if backend in ("egl", "osmesa") else mujoco
        self._gl = library.GLContext(self._side, self._side)
        self._opened.callback(self._gl.free)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._opened.callback(self._context.free)
        self._opened.callback(self._gl.make_current)  # or another camera's buffers would be freed
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._shown = mujoco.MjvScene(model, MAX_GEOMS), mujoco.MjvOption()
        for flag in LEFT_OUT:
            self._scene.flags[getattr(mujoco.mjtRndFlag, flag)] = False
        self._view, self._model = self._chosen_view(model), model

    def _chosen_view(self, model: Any) -> Any:
        """The camera that `env.kwargs` names. Otherwise one that follows the robot, if any."""
        import mujoco

        inner: Any = self._env.unwrapped
        view = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, view)
        if theirs := getattr(inner, "mujoco_renderer", None):
            track = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
            camera = theirs.camera_id if theirs.camera_id >= 0 else track
            for name, value in (theirs.default_cam_config or {}).items():
                setattr(view, name, value)
        else:
            camera = inner.render_kwargs.get("camera_id", 0 if model.ncam else -1)
        if camera != -1:
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
        return view
