"""Takes what an env returns in any form that has one meaning, and names any other."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from collectors.envs.spaces import Part
from collectors.errors import BadOutputError, UnusableEnvError
from collectors.support.tree import leaf_at, to_numpy

OLD_API = (
    "the env follows the old Gym API. reset(seed=, options=) must return (obs, info), and step "
    "five values: (obs, reward, terminated, truncated, info). Update it, or wrap it in "
    "shimmy.GymV21CompatibilityV0"
)
RENDER_REMEDY = (
    "The env must take render_mode='rgb_array' and then return an RGB image from render(). Without "
    "a display, MuJoCo also needs EGL (on Debian, libegl1 and libgl1-mesa-dri) or OSMesa"
)


class FormError(Exception):
    """Says what is wrong with one field. Whoever catches it knows the env and the step."""

    def at(self, env: str, step: int) -> Exception:
        """A fault in the first step is the env's design, and so bad input. A later one is not."""
        message = f"{env}, step {step}: {self}. The step was not stored; correct the env"
        return UnusableEnvError(message) if step <= 1 else BadOutputError(message)


def as_array(
    value: Any, shape: tuple[int, ...], dtype: Any, name: str, rows: np.ndarray | None = None
) -> np.ndarray:
    """A copy. Dimensions of size 1 do not matter and floats may round; nothing else changes."""
    array = _numbers(value, name)
    if array.shape != shape:
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            rule = "its space says" if name.startswith("observation") else "it must have"
            raise FormError(f"the {name} has the shape {array.shape}, but {rule} {shape}")
        array = array.reshape(shape)
    if rows is not None:
        array = array[rows]
    if array.dtype == dtype:
        return array.copy()
    with np.errstate(over="ignore", invalid="ignore"):  # 1e300 becomes inf, which is named later
        converted = array.astype(dtype)
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        wrong = array[converted != array].flat[0]
        raise FormError(f"the {name} holds {wrong}, which its space's {dtype} cannot hold")
    return converted


def as_flags(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype == bool and value.shape == shape:
        return value.copy()
    numbers = as_array(np.zeros(shape) if value is None else value, shape, float, f"{name} flag")
    if np.isnan(numbers).any():
        raise FormError(f"the {name} flag is NaN")
    return numbers != 0


def as_picture(rendered: Any) -> np.ndarray:
    """[height, width, 3], from what `render` returned."""
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        found = f"{frame.dtype} {frame.shape}" if frame.ndim else repr(frame.item())[:60]
        raise UnusableEnvError(f"render() gave {found}")
    return np.ascontiguousarray(frame[..., :3])


def read_part(
    obs: Any, part: Part, batch_shape: tuple[int, ...] = (), rows: np.ndarray | None = None
) -> np.ndarray:
    """Many envs stray outside their Box, and may."""
    name = f"observation.{part.name}" if part.path else "observation"
    try:
        value = leaf_at(obs, part.path)
    except (KeyError, IndexError, TypeError):
        raise FormError(f"the {name} is missing") from None
    return as_array(value, (*batch_shape, *part.shape), part.dtype, name, rows)


def info_entry(info: Any, key: str) -> tuple[Any, Any]:
    """The value under a key, in which `a.b` looks inside a dict, and its mask in a vector env."""
    while isinstance(info, Mapping):
        if key in info:
            return info[key], info.get(f"_{key}", True)
        head, _, key = key.partition(".")
        info = info.get(head) if key else None
    return None, True


def info_number(value: Any) -> float:
    """The mean of one env's numbers, or NaN if it has none."""
    if isinstance(value, float | int | np.floating | np.bool_):
        return float(value)
    try:
        numbers = _numbers(value, "info")
    except FormError:
        return np.nan
    return float(numbers.mean()) if numbers.size else np.nan


def checked_call(method: Any, values: int, *args: Any, **kwargs: Any) -> Any:
    """Call `reset` or `step`, which should return so many values."""
    try:
        result = method(*args, **kwargs)
    except (TypeError, ValueError) as error:
        # Gymnasium's own wrappers trip over the old API before we see the result.
        symptoms = ("(expected 5, got 4)", "keyword argument 'seed'", "keyword argument 'options'")
        if any(symptom in str(error) for symptom in symptoms):
            raise UnusableEnvError(OLD_API) from error
        raise
    if not isinstance(result, tuple | list) or len(result) != values:
        raise UnusableEnvError(OLD_API)
    if values == 2 and not isinstance(result[1], Mapping | None):  # an observation of two parts
        raise UnusableEnvError(OLD_API)
    return result


def unpacked(result: Any, values: int, method: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != values:
        raise FormError(f"{method} returned {reprlib.repr(result)}, and not {values} values")
    return result


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = to_numpy(value)
    except (ValueError, TypeError, RuntimeError):  # such as a ragged list
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise FormError(f"the {name} is {reprlib.repr(value)}, which is no number or array of them")
    return array
