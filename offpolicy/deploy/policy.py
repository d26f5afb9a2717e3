"""`load_policy`: a trained policy as a function from raw observations to actions in env units."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.spaces import Part, Spaces
from collectors.envs.window import Window, WindowState
from collectors.support.tree import dotted, leaf_at, to_numpy
from learners.acting.policy import loaded_copy
from offpolicy.algorithms import policy_of
from offpolicy.storage.checkpoints import find_stored


class TrainedPolicy:
    """With `env.history` it keeps the window itself, so call it once a step, and then `reset`."""

    def __init__(self, policy: ActingPolicy, spaces: Spaces, seed: int | None) -> None:
        self._policy = policy
        self._spaces = spaces
        self._generator = np.random.default_rng(seed)
        self._state: WindowState = None

    def __call__(self, obs: Any, *, deterministic: bool = True) -> Any:
        """The action for one observation, or the actions for a batch, as the env takes them."""
        actions, self._state = self.predict(obs, self._state, None, deterministic)
        return actions

    def reset(self) -> None:
        """Begin new episodes."""
        self._state = None

    def predict(
        self,
        observation: Any,
        state: WindowState = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, WindowState]:
        """As Stable-Baselines3's `evaluate_policy` calls it. Without history the state is None."""
        spaces, parts = self._spaces, self._spaces.actor
        arrays = {part.name: _array(observation, part) for part in parts}
        batch_shapes = {arrays[part.name].shape[: -len(part.shape) or None] for part in parts}
        if len(batch_shapes) > 1:
            raise ValueError(f"the observation's parts have the batch shapes {batch_shapes}")
        batch = {part.name: arrays[part.name].reshape(-1, *part.shape) for part in parts}
        obs, count = batch.get("", batch), len(batch[parts[0].name])
        noise = None if deterministic else spaces.draw_noise(self._generator, count)
        window = Window(spaces, count, state)
        starts = np.zeros(count, bool) | (
            np.asarray(0 if episode_start is None else episode_start) != 0
        )
        window.actions[:] = stored = self._policy(window.push(obs, starts), noise)
        actions = spaces.to_env_units(stored)
        return spaces.in_env_form(actions if batch_shapes.pop() else actions[0]), window.state


def _array(obs: Any, part: Part) -> np.ndarray:
    name = dotted("the observation", *part.path)
    try:
        flat = isinstance(obs, Mapping) and part.name in obs  # as the replay holds it
        values = to_numpy(obs[part.name] if flat else leaf_at(obs, part.path))
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{name} is missing; the policy needs it") from None
    if part.shape not in (values.shape, values.shape[1:]):
        raise ValueError(
            f"{name} has the shape {values.shape}; give {part.shape}, or a batch of it"
        )
    if np.dtype(part.dtype).kind != "f" and (cause := _misfit(values, part)):
        raise ValueError(f"{name} {cause}")
    return values.astype(part.dtype)


def _misfit(values: np.ndarray, part: Part) -> str | None:
    """Why these values cannot stand for the part's whole numbers."""
    if part.kind == "category":
        first, count = np.array(part.categories).T.reshape(2, *part.shape)
        if not ((first <= values) & (values < first + count)).all():
            return "is outside its space"
    if values.dtype == part.dtype:
        return None
    whole = values
    if part.kind == "image" and values.dtype.kind == "f":
        if 0 < abs(values).max(initial=0) <= 1:
            return f"lies within 0 and 1, but the policy takes the env's own {part.dtype} picture"
        whole = np.trunc(values)  # resizing leaves fractions
    with np.errstate(invalid="ignore"):
        fits = np.array_equal(values.astype(part.dtype), whole)
    return None if fits else f"has values that the env's {part.dtype} cannot hold"


def acting_policy(content: dict[str, Any]) -> tuple[ActingPolicy, Spaces]:
    """The policy as a collector holds it."""
    module, spaces = policy_of(content)
    return loaded_copy(module), spaces


def load_policy(
    run_dir: str | os.PathLike[str], *, best: bool = False, seed: int | None = None
) -> TrainedPolicy:
    """The policy of a run's newest checkpoint, or its best one. The env is never built.

    `run_dir` may also be one checkpoint's folder. `seed` is for calls with `deterministic=False`.
    """
    return TrainedPolicy(*acting_policy(find_stored(Path(run_dir), best)), seed)
