"""`load_policy`: a trained policy as a function from raw observations to actions in env units."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.spaces import Part, Spaces
from collectors.exploration import draw_noise
from collectors.support.tree import dotted, leaf_at, to_numpy
from learners.acting.policy import loaded_copy
from offpolicy.algorithms import policy_of
from offpolicy.storage.checkpoints import find_stored


class TrainedPolicy:
    def __init__(self, policy: ActingPolicy, spaces: Spaces, seed: int | None) -> None:
        self._policy = policy
        self._spaces = spaces
        self._generator = np.random.default_rng(seed)

    def __call__(self, obs: Any, *, deterministic: bool = True) -> np.ndarray:
        """The action for one observation, or the actions for a batch."""
        parts = self._spaces.actor
        arrays = {part.name: _array(obs, part) for part in parts}
        batch_shapes = {arrays[part.name].shape[: -len(part.shape) or None] for part in parts}
        if len(batch_shapes) > 1:
            raise ValueError(f"the observation's parts have the batch shapes {batch_shapes}")
        batch = {part.name: arrays[part.name].reshape(-1, *part.shape) for part in parts}
        count = len(batch[parts[0].name])
        noise = None if deterministic else draw_noise(self._generator, self._spaces, count)
        actions = self._spaces.to_env_units(self._policy(batch.get("", batch), noise))
        return actions if batch_shapes.pop() else actions[0]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """As Stable-Baselines3's `evaluate_policy` calls it. The policy has no state."""
        return self(observation, deterministic=deterministic), None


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
    return values.astype(part.dtype)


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
