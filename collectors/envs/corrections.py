"""Actions that a person applied in the policy's place, which an env reports in its info."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs.checks import FormError, as_array, info_entry
from collectors.envs.describe import SpaceOptions
from collectors.envs.infos import is_listed
from collectors.envs.single.checked import CheckedEnv
from collectors.envs.spaces import Spaces
from collectors.support.tree import to_numpy

SLACK = 1e-4  # of an action's range, for rounding


class CorrectedEnv(CheckedEnv):
    """Its info always has the key: with the action as a flat array, or with NaNs for none."""

    def __init__(
        self, env: gym.Env, number: int, options: SpaceOptions, info_keys: Sequence[str], key: str
    ) -> None:
        super().__init__(env, number, options, info_keys)
        self._key = key

    def step(self, action: Any) -> Any:
        self._applied = None
        *outcome, numbers = super().step(action)
        try:
            applied = _flat_action(self._applied, self._key, self.described)
        except FormError as error:
            raise error.at(self._name, self._steps) from None
        return *outcome, numbers | {self._key: applied}

    def _numbers(self, info: Any) -> dict[str, float]:
        self._applied = info_entry(info, self._key)[0]
        return super()._numbers(info)


def action_columns(spaces: Spaces, info: Any, key: str, count: int) -> np.ndarray:
    """[an action's numbers, envs], with NaN for the envs that report none."""
    if isinstance(info, Mapping | None):
        values, mask = info_entry(info, key)
    else:  # one for each env, before Gymnasium 1.0
        values, mask = [info_entry(entry, key)[0] for entry in info], True
    if values is None:
        return np.full((len(spaces.low), count), np.nan)
    if is_listed(values):
        values = [_flat_action(value, key, spaces) for value in values]
    elif tuple(np.shape(values)) == (count, *spaces.action_shape):
        values = to_numpy(values).reshape(count, -1)
    actions = as_array(values, (count, len(spaces.low)), float, f"info's {key}")
    return np.where(to_numpy(mask), actions.T, np.nan)


def correct(
    spaces: Spaces, actions: np.ndarray, applied: np.ndarray, key: str
) -> tuple[np.ndarray, np.ndarray]:
    """The actions to store, and where they are not the policy's. `applied` is [envs, numbers]."""
    low, high, _, reach = spaces.action_bounds
    slack = 0 if spaces.discrete else 2 * SLACK * reach
    chosen = spaces.to_env_units(actions).reshape(len(actions), -1)
    corrected = ~np.isnan(applied).all(1) & ~(abs(applied - chosen) <= slack).all(1)
    if not corrected.any():
        return actions, corrected
    given = applied[corrected]
    fits = (low - slack <= given) & (given <= high + slack)
    if spaces.discrete:
        fits &= given == given.round()
    for action in given[~fits.all(1)][:1]:
        raise FormError(
            f"the info's {key} is {action.tolist()}, which is no action from {low.tolist()} to "
            f"{high.tolist()}"
        )
    actions = actions.copy()
    actions[corrected] = spaces.from_env_units(given).reshape(actions[corrected].shape)
    return actions, corrected


def _flat_action(value: Any, key: str, spaces: Spaces) -> np.ndarray:
    if value is None:
        return np.full(len(spaces.low), np.nan)
    is_flat = np.ndim(value) == 1 and len(value) == len(spaces.low)
    shape = (len(spaces.low),) if is_flat else spaces.action_shape
    return as_array(value, shape, float, f"info's {key}").ravel()
