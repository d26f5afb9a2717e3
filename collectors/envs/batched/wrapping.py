"""Wrappers around a batched env: those that must go, and what Gymnasium's own need under them."""

from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorObservationWrapper, VectorWrapper

from collectors.envs import instances
from collectors.envs.batched.base import PresentedEnv, as_gymnasium_space
from collectors.envs.batched.resets import autoreset_mode, by_env_ids, takes_env_ids
from collectors.envs.batched.tensors import first_tensor, is_tensor
from collectors.envs.infos import final_obs_in, is_listed
from collectors.errors import UnusableEnvError
from collectors.support.tree import map_leaves, to_numpy

# `gym.make` adds these, and each takes the batch for one env.
FOR_ONE_ENV = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
BATCH_ATTRIBUTES = ("num_envs", "single_observation_space", "single_action_space")


def batch_attributes(env: Any) -> tuple[int, gym.Space[Any], gym.Space[Any]]:
    """They may be on the env, or on any wrapper around it."""
    found = [instances.find_attribute(env, name) for name in BATCH_ATTRIBUTES]
    for name, value in zip(BATCH_ATTRIBUTES, found, strict=True):
        if value is None:
            raise UnusableEnvError(
                f"env.vectorization=native needs a batched env, and this one has no {name}. Add "
                "that attribute; or use env.vectorization=sync for a single env, or env.library "
                "for a task of Isaac Lab, mjlab, ManiSkill, MuJoCo Playground or EnvPool"
            )
    return int(found[0]), as_gymnasium_space(found[1]), as_gymnasium_space(found[2])


def without_single_wrappers(env: Any) -> tuple[Any, int | None]:
    """The env, and the time limit that one of those wrappers had."""
    layers = list(instances.layers(env))
    if isinstance(layers[-1], gym.Env) and not hasattr(layers[-1], "num_envs"):
        return env, None  # single envs, in a vector env or alone
    kept = [layer for layer in layers if type(layer) not in FOR_ONE_ENV]
    if len(kept) < len(layers):
        for outer, inner in pairwise(kept):
            outer.env = inner
    limits = [one._max_episode_steps for one in layers if type(one) is gym.wrappers.TimeLimit]
    return kept[0], min(limits, default=None)


def with_gymnasium_wrapper(env: Any, wrapper: Any, autoreset: str | None, /, **kwargs: Any) -> Any:
    if not any(isinstance(layer, NumpyVectorEnv) for layer in instances.layers(env)):
        env = NumpyVectorEnv(env, autoreset)
    resets_at_once = env.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
    try:
        if resets_at_once and issubclass(wrapper, VectorObservationWrapper):
            return FinalObsToo(env, wrapper, kwargs)
        return wrapper(env, **kwargs)
    except (AssertionError, TypeError, ValueError) as error:
        raise UnusableEnvError(
            f"env.wrappers: {wrapper.__name__} cannot wrap this batched env ({error!r}). Correct "
            "its arguments, or remove it"
        ) from error


class FinalObsToo(VectorWrapper):
    """Gymnasium's observation wrappers refuse same-step envs, since they would miss `final_obs`."""

    def __init__(self, env: Any, wrapper: Any, kwargs: dict[str, Any]) -> None:
        inner = VectorWrapper(env)
        inner.metadata = env.metadata | {"autoreset_mode": AutoresetMode.DISABLED}
        super().__init__(wrapper(inner, **kwargs))
        self.metadata, self._transform = env.metadata, self.env.observations  # type: ignore[attr-defined]

    def step(self, actions: Any) -> Any:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        ended = np.flatnonzero(np.logical_or(terminated, truncated))
        if len(ended) and (final := final_obs_in(info)) is not None:
            if is_listed(final):  # the others' entries are None
                rows = [final[ended[0]] if row is None else row for row in final]
                final = map_leaves(lambda *values: np.stack(values), *rows)
            obs, info = _arrays(obs), info | {"final_obs": self._transform(final)}
        return obs, rewards, terminated, truncated, info


class NumpyVectorEnv(PresentedEnv):
    """Any batched env, as Gymnasium's vector wrappers expect it."""

    def __init__(self, env: Any, autoreset: str | None) -> None:
        count, observation_space, action_space = batch_attributes(env)
        super().__init__(count, observation_space, action_space, autoreset_mode(env, autoreset))
        self.env, self._example = env, None
        self.metadata = (getattr(env, "metadata", None) or {}) | self.metadata
        self.render_mode = getattr(env, "render_mode", None)
        self.max_episode_steps = instances.find_attribute(env, "max_episode_steps")

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not options:
            result = self.env.reset(seed=seed)
        elif "reset_mask" in options and takes_env_ids(self.env):
            result = self.env.reset(**by_env_ids(options["reset_mask"], self._for_env))
        else:
            result = self.env.reset(options=map_leaves(self._for_env, options))
        self._example = first_tensor(result[0])
        return _arrays(tuple(result))

    def step(self, actions: Any) -> Any:
        return _arrays(tuple(self.env.step(map_leaves(self._for_env, actions))))

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: Any) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _for_env(self, array: np.ndarray) -> Any:
        if self._example is None:
            return array
        import torch

        return torch.tensor(array, device=self._example.device)


def _arrays(tree: Any) -> Any:
    """Copies, since some wrappers write into what they are given."""

    def copied(leaf: Any) -> Any:
        return to_numpy(leaf).copy() if is_tensor(leaf) or isinstance(leaf, np.ndarray) else leaf

    return map_leaves(copied, tree)
