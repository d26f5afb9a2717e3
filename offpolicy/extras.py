"""The optional parts, and what to say when one is missing."""

from importlib.util import find_spec

from offpolicy.errors import ConfigError

# Each extra, with the modules that it brings.
EXTRAS = {
    "mujoco": ["mujoco"],
    "box2d": ["Box2D"],
    "dm-control": ["shimmy", "dm_control"],
    "robotics": ["gymnasium_robotics"],
    "envpool": ["envpool"],
    "hdf5": ["h5py"],
    "minari": ["minari", "h5py"],
    "lerobot": ["av", "pyarrow"],
    "timm": ["timm"],
    "report": ["matplotlib", "orjson"],
    "video": ["PIL", "imageio_ffmpeg", "pygame"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "ray": ["ray"],
    "wandb": ["wandb"],
    "mlflow": ["mlflow"],
}


def install_command(extra: str) -> str:
    return f"pip install '.[{extra}]' (in a clone of offpolicy)"


def missing_modules(extra: str) -> list[str]:
    return [module for module in EXTRAS[extra] if find_spec(module) is None]


def require_extra(extra: str) -> None:
    if missing := missing_modules(extra):
        raise ConfigError(f"this needs {', '.join(missing)}: {install_command(extra)}")
