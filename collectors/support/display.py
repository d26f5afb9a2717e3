"""How envs render where there is no display."""

import ctypes.util
import os
import sys
from functools import cache

DEFAULT_FPS = 30.0


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def prepare_offscreen_rendering() -> None:
    """Unless told otherwise, MuJoCo asks for a window even when it renders into an array."""
    if not (has_display() or "MUJOCO_GL" in os.environ) and (backend := _offscreen_backend()):
        os.environ["MUJOCO_GL"] = backend


@cache
def _offscreen_backend() -> str | None:
    return next(
        (name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)), None
    )
