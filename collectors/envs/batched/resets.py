"""How a batched env resets. What it does not declare is found out before training, by trying."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from collectors.errors import BadOutputError, UnusableEnvError

MODES = ("next_step", "same_step", "no_final_obs", "disabled")
HAS_FINAL_OBS = "has_final_obs"  # in the metadata, since Gymnasium has no name for that mode
TRIAL_ROUNDS, TRIAL_STEPS = 4, 8

# Makes `reset`'s arguments from a mask, given the function that turns an array into the env's kind.
PartialReset: TypeAlias = Callable[[np.ndarray, Callable[[np.ndarray], Any]], dict[str, Any]]


class Trial(Protocol):
    """An env whose steps go nowhere. Observations come as one row of numbers for each env."""

    count: int

    def reset(self, seed: int) -> np.ndarray: ...
    def reset_some(self, way: PartialReset, mask: np.ndarray) -> np.ndarray: ...
    def step(self) -> tuple[np.ndarray, np.ndarray]:
        """Always with the same actions. Returns the observations, and which envs ended."""


def autoreset_mode(env: Any, configured: str | None) -> str:
    metadata = getattr(env, "metadata", None) or {}
    if not metadata.get(HAS_FINAL_OBS, True):
        return "no_final_obs"
    declared = metadata.get("autoreset_mode")
    spelling = str(getattr(declared, "value", declared)).lower().replace("_", "")
    mode = next((mode for mode in MODES if mode.replace("_", "") == spelling), None)
    if mode and configured not in (None, mode, "no_final_obs" * (mode == "same_step")):
        raise UnusableEnvError(
            f"env.autoreset is {configured}, but the env declares {mode}; remove the setting"
        )
    if chosen := configured or mode:
        return chosen
    raise UnusableEnvError(
        "the env does not declare how it resets, and a wrong guess would corrupt the data. Set "
        "env.autoreset to same_step (the ending step returns the reset observation, and the final "
        "one in info), no_final_obs (the same, but the final one is lost), next_step (the ending "
        "step returns the final observation, and the step after it only resets) or disabled"
    )


def by_mask(mask: np.ndarray, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Gymnasium's."""
    return {"options": {"reset_mask": convert(mask.copy())}}


def by_env_idx(mask: np.ndarray, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """ManiSkill's."""
    return {"options": {"env_idx": convert(np.flatnonzero(mask))}}


def by_env_ids(mask: np.ndarray, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Isaac Lab's and mjlab's."""
    return {"env_ids": convert(np.flatnonzero(mask))}


def takes_env_ids(env: Any) -> bool:
    return "env_ids" in inspect.signature(env.reset).parameters


def find_partial_reset(env: Any, trial: Trial, required: bool) -> PartialReset | None:
    failure = ""
    for way in (by_env_ids, by_mask) if takes_env_ids(env) else (by_mask, by_env_idx):
        try:
            if trial.count == 1 or _spares_the_others(trial, way):
                return way
        except _RefusedError as error:
            failure = failure or f" ({error.__cause__!r})"
    if required:
        raise UnusableEnvError(
            f"the env's autoreset is disabled, but it cannot reset some envs alone{failure}. A "
            "reset of all would cut the others' episodes. Have it honour "
            "reset(options={'reset_mask': mask}), reset(options={'env_idx': indices}) or "
            "reset(env_ids=indices); or let it reset itself, and set env.autoreset to match"
        )
    return None


def seed_warning(trial: Trial) -> str | None:
    first, other, again = trial.reset(1), trial.reset(2), trial.reset(1)
    always_the_same = np.array_equal(first, other) and not np.allclose(first, first[:1])
    if np.allclose(first, again, atol=1e-4) and not always_the_same:
        return None
    return (
        "the env's starts do not follow reset(seed=), so every collector and every run may play "
        "the same episodes. If it takes a seed when it is built, set env.seed_kwarg=NAME"
    )


class _RefusedError(Exception):
    pass


def _spares_the_others(trial: Trial, way: PartialReset) -> bool:
    """What the reset returns for the others may be noisy, or be no observation at all.

    So the step after it decides: it goes on either from before the reset, or from a new start.
    """
    from_before = from_after = 0.0
    for seed in range(TRIAL_ROUNDS):
        start = trial.reset(seed)
        first, ended = before, _ = trial.step()
        for _ in range(TRIAL_STEPS - 1):
            if not ended.any():
                before, ended = trial.step()
        mask = ended if ended.any() else np.arange(trial.count) == 0
        if (others := ~mask).any():
            try:
                after = trial.reset_some(way, mask)[others]
            except (UnusableEnvError, BadOutputError):
                raise
            except Exception as error:
                raise _RefusedError from error
            start, first, before = start[others], first[others], before[others]
            if np.array_equal(after, before):
                return True
            following = trial.step()[0][others]
            if np.array_equal(after, start) and np.array_equal(following, first):
                return False
            from_before += np.abs(following - before).sum()
            from_after += np.abs(following - after).sum()
    return from_after >= from_before / 2
