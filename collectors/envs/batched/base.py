"""What it takes to present a simulator as a Gymnasium vector env."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from collectors.envs.batched.resets import HAS_FINAL_OBS
from collectors.errors import UnusableEnvError
from collectors.support.tree import to_numpy

GYMNASIUM_MODES = {
    "next_step": AutoresetMode.NEXT_STEP,
    "same_step": AutoresetMode.SAME_STEP,
    "no_final_obs": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}


def as_gymnasium_space(space: Any) -> gym.Space[Any]:
    """Some libraries have look-alikes of their own, with only the fields that describe a space."""
    if isinstance(space, gym.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return gym.spaces.Dict({key: as_gymnasium_space(part) for key, part in parts.items()})
    if all(hasattr(space, field) for field in ("low", "high", "shape")):
        dtype = getattr(space, "dtype", "float32")
        dtype = np.dtype(str(dtype).removeprefix("torch.") if "torch" in str(dtype) else dtype)
        low, high = (np.broadcast_to(to_numpy(x), space.shape) for x in (space.low, space.high))
        return gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype.type)
    if type(space).__name__ == "Discrete":
        return gym.spaces.Discrete(space.n, start=getattr(space, "start", 0))
    raise UnusableEnvError(
        f"the batched env has the space {space!r}, which is neither Gymnasium's nor like its Box, "
        "Discrete or Dict. Give the env one of those"
    )


class PresentedEnv(VectorEnv):
    device: Any = "cpu"  # of its tensors
    max_episode_steps: int | None = None

    def __init__(self, num_envs: int, observation_space: Any, action_space: Any, mode: str) -> None:
        self.num_envs = int(num_envs)
        self.single_observation_space = as_gymnasium_space(observation_space)
        self.single_action_space = as_gymnasium_space(action_space)
        self.metadata = {
            "autoreset_mode": GYMNASIUM_MODES[mode],
            HAS_FINAL_OBS: mode != "no_final_obs",
        }

    # Only wrappers ask for these, whose bounds are large for thousands of envs with cameras.
    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)
