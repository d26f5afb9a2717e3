"""Reads a vector env's infos. What only feeds the logs counts as missing if it makes no sense."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from collectors.envs.checks import info_entry, info_number
from collectors.support.tree import to_numpy

SUCCESS_KEYS = ("is_success", "success")
FINAL_OBS_KEYS = ("final_obs", "final_observation")
# What stages add to an info.
LATE = "rollout/late_steps"
STORED_REWARD = "stage/reward"  # in place of the reward, which still counts for returns
CUT_SHORT = "stage/cut_short"  # a time-out came within this step, so it makes no row
FINAL_INFO = "final_info"
FIGURES = "library_figures"  # where a library's adapter puts what that library would log itself


def info_column(info: Any, key: str, count: int) -> np.ndarray:
    """The number under this key for each env, or NaN where there is none."""
    values, mask = info_entry(info, key)
    if values is not None:
        with contextlib.suppress(TypeError, ValueError):
            if is_listed(values) or isinstance(values, tuple):
                values = [info_number(value) for value in values]
            numbers = to_numpy(values).astype(float)
            if numbers.ndim and numbers.shape != (count,):
                numbers = numbers.reshape(count, -1).mean(1)
            return np.where(np.broadcast_to(to_numpy(mask), count), numbers, np.nan)
    return np.full(count, np.nan)


def is_listed(values: Any) -> bool:
    """Whether it holds an object for each env, and not a batch."""
    return isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object)


def final_obs_in(info: Any) -> Any:
    found = (info_entry(info, key)[0] for key in FINAL_OBS_KEYS)
    return next((one for one in found if one is not None), None)


def figures_in(info: Any) -> Mapping[str, Any]:
    return info.get(FIGURES, {}) if isinstance(info, Mapping) else {}


def finite_sum(values: Any) -> tuple[float, int]:
    """The sum of those numbers that are finite, and how many they are."""
    values = to_numpy(values)
    total = float(values.sum(dtype=float))
    if total - total == 0:
        return total, values.size
    values = values[np.isfinite(values)]
    return float(values.sum(dtype=float)), values.size
