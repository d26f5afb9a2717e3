"""Actions that a person applied in the policy's place, which an env reports in its info."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs.checks import FormError, as_array, info_entry, info_number
from collectors.envs.describe import Bounds, SpaceOptions
from collectors.envs.infos import is_listed
from collectors.envs.single.checked import CheckedEnv
from collectors.envs.spaces import Spaces
from collectors.support.tree import spec, to_numpy

CORRECTED = "corrected"  # the field that marks a row whose action was a person's
ROW_FIELDS = {CORRECTED: spec((), bool)}
SLACK = 1e-4  # of an action's range, for rounding
PATIENCE = 100  # steps, after which a key that has never appeared is worth a warning
TAKEOVER_FLAG = "is_intervention"  # gym-hil's and LeRobot's


class CorrectedEnv(CheckedEnv):
    """Its info always has the key: with the action as a flat array, or with NaNs for none."""

    def __init__(
        self, env: gym.Env, number: int, options: SpaceOptions, info_keys: Sequence[str], key: str
    ) -> None:
        super().__init__(env, number, options, info_keys)
        self._key = key
        self.seen_info_keys: set[str] = set()

    def step(self, action: Any) -> Any:
        self._info: Any = {}
        *outcome, numbers = super().step(action)
        value = info_entry(self._info, self._key)[0]
        if self._steps <= PATIENCE:
            self.seen_info_keys |= _keys_of(self._info)
        try:
            if value is None and info_number(info_entry(self._info, TAKEOVER_FLAG)[0]) > 0:
                raise FormError(
                    f"the info's {TAKEOVER_FLAG} is set, but it has no action under "
                    f"env.intervention_key={self._key}. Its keys are {sorted(_keys_of(self._info))}"
                )
            applied = _flat_action(value, self._key, self.described)
        except FormError as error:
            raise error.at(self._name, self._steps) from None
        return *outcome, numbers | {self._key: applied}

    def _numbers(self, info: Any) -> dict[str, float]:
        self._info = info
        return super()._numbers(info)


class Corrections:
    """Those of a batch of envs."""

    def __init__(self, spaces: Spaces, key: str, are_converted: bool = False) -> None:
        """`are_converted` says that a stage has checked them, and made them as they are stored."""
        self._spaces, self.key, self._are_converted = spaces, key, are_converted
        self._has_appeared = False
        self.logged: dict[str, np.ndarray] = {}  # of the last step, by tag

    def columns(self, info: Any, key: str, count: int) -> np.ndarray:
        """[an action's numbers, envs], with NaN for the envs that report none."""
        spaces, (values, mask) = self._spaces, info_entry(info, key)
        if values is None:
            return np.full((len(spaces.low), count), np.nan)
        if is_listed(values):
            values = [_flat_action(value, key, spaces) for value in values]
        elif tuple(np.shape(values := _joined(values, key, spaces, count))) == (
            count,
            *spaces.action_shape,
        ):
            values = to_numpy(values).reshape(count, -1)
        actions = _as_actions(values, (count, len(spaces.low)), key)
        return np.where(to_numpy(mask), actions.T, np.nan)

    def apply(self, actions: np.ndarray, applied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions to store, and where they are a person's. `applied` is [envs, numbers]."""
        spaces, reported = self._spaces, ~np.isnan(applied).all(1)
        low, high, _, reach = spaces.action_bounds
        slack = 2 * SLACK * reach
        chosen = spaces.to_env_units(actions).reshape(len(actions), -1)
        corrected = reported & ~(abs(applied - chosen) <= slack).all(1)
        self._has_appeared |= bool(reported.any())
        self.logged = {"rollout/intervention_share": corrected}
        if not corrected.any():
            return actions, corrected
        if self._are_converted:
            return np.where(corrected[:, None], applied, actions).astype(np.float32), corrected
        given = applied[corrected]
        outside = (given < low - slack) | (given > high + slack)
        # A stick overshoots, but hardly by the whole range.
        unusable = Bounds(low - slack, high + slack).far_outside(given)
        unusable |= np.isnan(given) | spaces.is_no_option(given)
        for action in given[unusable.any(1)][:1]:
            raise FormError(
                f"the info's {self.key} is {action.tolist()}, which is no action from "
                f"{low.tolist()} to {high.tolist()}"
            )
        self.logged["rollout/clipped_corrections"] = np.full(len(actions), np.nan)
        self.logged["rollout/clipped_corrections"][corrected] = outside.any(1)
        actions = actions.copy()
        actions[corrected] = spaces.from_env_units(given).reshape(actions[corrected].shape)
        return actions, corrected

    def unseen_warning(self, info: Any, singles: Any) -> str | None:
        """A key may well be missing until a person takes over, so this is no refusal.

        `singles` is the vector of `CorrectedEnv`s, if the env is not batched itself.
        """
        keys = set().union(*singles.get_attr("seen_info_keys")) if singles else _keys_of(info)
        if self._has_appeared or self.key in keys:
            return None
        return (
            f"in {PATIENCE} steps, no info has had env.intervention_key={self.key}. Its keys are "
            f"{sorted(keys)}. If a person has taken over meanwhile, stop and correct that setting"
        )


def _keys_of(info: Any) -> set[str]:
    """Dotted, for one level of dicts."""
    keys = set()
    for key, value in info.items() if isinstance(info, Mapping) else ():
        keys |= {f"{key}.{inner}" for inner in value} if isinstance(value, Mapping) else {str(key)}
    return keys


def _flat_action(value: Any, key: str, spaces: Spaces) -> np.ndarray:
    if value is None:
        return np.full(len(spaces.low), np.nan)
    value = _joined(value, key, spaces)
    is_flat = np.ndim(value) == 1 and len(value) == len(spaces.low)
    return _as_actions(value, (len(spaces.low),) if is_flat else spaces.action_shape, key).ravel()


def _joined(values: Any, key: str, spaces: Spaces, *batch: int) -> Any:
    try:
        return spaces.from_env_form(values, batch)
    except (LookupError, TypeError, ValueError):
        raise FormError(
            f"the info's {key} is {values!r}, but an action has {spaces.action_summary}"
        ) from None


def _as_actions(values: Any, shape: tuple[int, ...], key: str) -> np.ndarray:
    if isinstance(values, bool) or "bool" in str(getattr(values, "dtype", "")):
        raise FormError(
            f"the info's {key} is a flag, but env.intervention_key must name the action that was "
            "applied"
        )
    return as_array(values, shape, float, f"info's {key}")
