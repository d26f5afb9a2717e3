"""Names the usual faults of a hand-written env on its first reset and step."""

from typing import Any

import gymnasium as gym
import numpy as np

from collectors.envs.describe import space_leaves
from collectors.errors import UnusableEnvError
from collectors.support.tree import dotted, leaf_at, to_numpy

OLD_API = (
    "the env follows the old Gym API. reset(seed=, options=) must return (obs, info), and step "
    "five values: (obs, reward, terminated, truncated, info). Update it, or wrap it in "
    "shimmy.GymV21CompatibilityV0"
)


def check_observation(space: Any, obs: Any, batch_shape: tuple[int, ...] = ()) -> None:
    """Shapes, keys and kinds of number must match. Many envs stray outside their Box, and may."""
    for path, part in space_leaves(space):
        if part.shape is None:
            continue
        name = dotted("observation", *path)
        remedy = "Correct the env's observation_space, or what it returns"
        try:
            value = to_numpy(leaf_at(obs, path))
        except (KeyError, IndexError, TypeError, ValueError):
            raise UnusableEnvError(f"the env returned no array for {name}. {remedy}") from None
        kinds = "biuf" if part.dtype.kind == "f" else "biu"
        if value.shape != (*batch_shape, *part.shape) or value.dtype.kind not in kinds:
            raise UnusableEnvError(
                f"{name} is {value.dtype} of shape {value.shape}, but its space says "
                f"{part.dtype} of shape {(*batch_shape, *part.shape)}. {remedy}"
            )
        if isinstance(part, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            count = part.n if isinstance(part, gym.spaces.Discrete) else part.nvec
            if np.any((value < part.start) | (value >= part.start + count)):
                raise UnusableEnvError(f"{name} is {value}, which is outside {part}. {remedy}")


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
    if not isinstance(result, tuple) or len(result) != values or not isinstance(result[-1], dict):
        raise UnusableEnvError(OLD_API)
    return result


class CheckedEnv(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._stepped = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._stepped:
            return self.env.reset(seed=seed, options=options)
        result = checked_call(self.env.reset, 2, seed=seed, options=options)
        check_observation(self.observation_space, result[0])
        return result

    def step(self, action: Any) -> Any:
        if self._stepped:
            return self.env.step(action)
        result = checked_call(self.env.step, 5, action)
        check_observation(self.observation_space, result[0])
        self._stepped = True
        return result
