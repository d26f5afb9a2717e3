"""The one place that turns a vector env's steps into transitions, in every autoreset mode."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from collectors.envs.checks import check_observation, checked_call
from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.spaces import select
from collectors.errors import NotFiniteError, UnusableEnvError
from collectors.support.tree import dotted, leaves, map_leaves, to_numpy

AUTORESET_MODES = {"nextstep": "next_step", "samestep": "same_step", "disabled": "disabled"}
SUCCESS_KEYS = ("is_success", "success")


class Episode(NamedTuple):
    total_reward: float
    length: int
    success: float | None


class Transitions(NamedTuple):
    """Arrays with a row for each env. They are copies, whatever the env does with its own."""

    next_views: dict[str, Any]  # the true next observations, under "obs" and perhaps "critic"
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # never set together with `terminated`
    valid: np.ndarray | None  # false where the step only reset its env; None if all are valid
    episodes: dict[int, Episode]  # those that ended, by env


class Envs:
    """Call `restart` once, then `observe` and `step` in turn."""

    def __init__(self, vector_env: Any, options: SpaceOptions, autoreset: str | None) -> None:
        self._env = vector_env
        try:
            for name in ("num_envs", "single_observation_space", "single_action_space"):
                if not hasattr(vector_env, name):
                    raise UnusableEnvError(
                        f"env.vectorization=native needs a batched env, and this one has no "
                        f"{name}. Add that attribute, or use env.vectorization=sync"
                    )
            self.count = int(vector_env.num_envs)
            self._mode = _autoreset_mode(vector_env, autoreset)
            self._space = vector_env.single_observation_space
            self.spaces = describe(self._space, vector_env.single_action_space, options)
        except BaseException:
            self.close()
            raise
        sides = {"obs": self.spaces.actor, "critic": self.spaces.critic}
        self._sides = {name: parts for name, parts in sides.items() if parts}
        self._returns = np.zeros(self.count)
        self._lengths = np.zeros(self.count, np.int64)
        self._ended: np.ndarray | None = None
        self._seed: int | None = None
        self._tensor_like: Any = None
        self._info: Mapping[str, Any] = {}
        self.steps = 0

    def restart(self, seed: int) -> None:
        """Have the next `observe` begin new episodes everywhere."""
        self._seed = seed

    @property
    def inside_episode(self) -> bool:
        return self._seed is None and bool(self._lengths.any())

    def observe(self) -> dict[str, Any]:
        """What the policy acts on. Resets happen here, so an episode never begins before a wait."""
        if self._seed is not None:
            obs, _ = checked_call(self._env.reset, 2, seed=self._seed)
            check_observation(self._space, obs, (self.count,))
            first = next(leaves(obs))[1]
            self._tensor_like = first if hasattr(first, "detach") else None
            self._returns[:] = self._lengths[:] = 0
            self._seed = self._ended = None
            self._views = self._checked_views(obs)
        elif self._ended is not None and self._mode == "disabled":
            obs, _ = self._env.reset(options={"reset_mask": self._for_env(self._ended)})
            self._views = _merged(self._ended, self._checked_views(obs), self._views)
            self._ended = None
        return self._views

    def step(self, actions: np.ndarray) -> Transitions:
        self.steps += 1
        actions = self._for_env(self.spaces.to_env_units(actions))
        result = (
            self._env.step(actions) if self.steps > 1 else checked_call(self._env.step, 5, actions)
        )
        obs, rewards, terminated, truncated, self._info = result
        with np.errstate(over="ignore"):
            exact_rewards = to_numpy(rewards).reshape(self.count)
            rewards = exact_rewards.astype(np.float32)
        self._require_finite("reward", rewards)
        terminated = to_numpy(terminated).reshape(self.count).astype(bool)
        ended = np.logical_or(terminated, to_numpy(truncated).reshape(self.count))
        next_views = self._views = self._checked_views(obs)

        self._valid = None
        if self._mode == "next_step" and self._ended is not None:
            self._valid = ~self._ended
            ended &= self._valid
            terminated &= self._valid
            exact_rewards = exact_rewards * self._valid
        self._returns += exact_rewards
        self._lengths += 1 if self._valid is None else self._valid
        self._ended = ended if np.count_nonzero(ended) else None
        episodes = {}
        if self._ended is not None:
            if self._mode == "same_step":
                next_views = self._final_views(ended)
            episodes = self.episodes_so_far(np.flatnonzero(ended))
            self._returns[ended] = self._lengths[ended] = 0
        return Transitions(
            next_views, rewards, terminated, ended & ~terminated, self._valid, episodes
        )

    def episodes_so_far(self, indices: np.ndarray) -> dict[int, Episode]:
        success = self.info_values(SUCCESS_KEYS[0])
        success = np.where(np.isnan(success), self.info_values(SUCCESS_KEYS[1]), success)
        return {
            index: Episode(
                float(self._returns[index]),
                int(self._lengths[index]),
                None if np.isnan(success[index]) else float(success[index]),
            )
            for index in indices.tolist()
        }

    def info_values(self, key: str) -> np.ndarray:
        """The last step's number under this info key for each env, or NaN where there is none."""
        values = _info_column(self._info, key, self.count)
        if self._mode == "same_step" and self._ended is not None and "final_info" in self._info:
            final = _info_column(self._info["final_info"], key, self.count)
            values = np.where(self._ended, final, values)
        return values if self._valid is None else np.where(self._valid, values, np.nan)

    @property
    def frames_per_second(self) -> float | None:
        return (getattr(self._env, "metadata", None) or {}).get("render_fps")

    def render(self) -> Any:
        """The first env's picture, or one of them all if that is what a batched env gives."""
        frames = self._env.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _for_env(self, array: np.ndarray) -> Any:
        if self._tensor_like is None:
            return array
        import torch

        return torch.tensor(array, device=self._tensor_like.device)

    def _checked_views(self, obs: Any) -> dict[str, Any]:
        views = {name: select(parts, obs) for name, parts in self._sides.items()}
        self._require_finite_views(views)
        return views

    def _final_views(self, ended: np.ndarray) -> dict[str, Any]:
        final = self._info.get("final_obs", self._info.get("final_observation"))
        if final is None:
            raise UnusableEnvError(
                "an episode ended, but info has neither final_obs nor final_observation, so its "
                "last observation is lost. Have the env report it, or correct env.autoreset"
            )
        views = map_leaves(np.copy, self._views)
        one_each = isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)
        for name, parts in self._sides.items():
            if one_each:
                for index in np.flatnonzero(ended):
                    rows = leaves(select(parts, final[index]))
                    for (_, column), (_, row) in zip(leaves(views[name]), rows, strict=True):
                        column[index] = row
            else:
                views[name] = _merged(ended, select(parts, final), views[name])
        self._require_finite_views(views)
        return views

    def _require_finite_views(self, views: dict[str, Any]) -> None:
        for view in views.values():
            for name, values in view.items() if isinstance(view, dict) else [("", view)]:
                if values.dtype.kind == "f":
                    self._require_finite(name, values, "observation")

    def _require_finite(self, name: str, values: np.ndarray, group: str = "") -> None:
        finite = np.isfinite(values)
        if np.count_nonzero(finite) < finite.size:
            position = tuple(np.argwhere(~finite)[0])
            raise NotFiniteError(
                f"env {position[0]}, step {self.steps}: the {dotted(group, name)} is not finite as "
                f"float32 ({values[position]}). The step was not stored; correct the env"
            )


def _merged(mask: np.ndarray, chosen: Any, others: Any) -> Any:
    def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if first.shape != second.shape:
            raise UnusableEnvError(
                f"final or reset observations have the shape {first.shape}; the env must give a "
                f"row for every env, {second.shape}"
            )
        return np.where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return map_leaves(merge, chosen, others)


def _info_column(info: Any, key: str, count: int) -> np.ndarray:
    if not isinstance(info, Mapping):  # one dict or None for each env, as before Gymnasium 1.0
        return np.array([_info_column(entry or {}, key, 1)[0] for entry in info])
    if key not in info:
        head, _, rest = key.partition(".")
        nested = rest and isinstance(info.get(head), Mapping)
        return _info_column(info[head], rest, count) if nested else np.full(count, np.nan)
    try:
        values = to_numpy(info[key]).astype(float)
        values = values.reshape(count, -1).mean(1) if values.ndim else np.full(count, values)
    except (TypeError, ValueError):  # not a number
        return np.full(count, np.nan)
    return np.where(to_numpy(info.get(f"_{key}", True)), values, np.nan)


def _autoreset_mode(vector_env: Any, configured: str | None) -> str:
    declared = (getattr(vector_env, "metadata", None) or {}).get("autoreset_mode")
    mode = AUTORESET_MODES.get(str(getattr(declared, "value", declared)).lower().replace("_", ""))
    if mode and configured and mode != configured:
        raise UnusableEnvError(
            f"env.autoreset is {configured}, but the env declares {mode}; remove the setting"
        )
    if chosen := mode or configured:
        return chosen
    raise UnusableEnvError(
        "the env does not declare how it resets, and a wrong guess would corrupt the data. Set "
        "env.autoreset to same_step (the ending step returns the reset observation, and the final "
        "one in info), next_step (the step after it does) or disabled"
    )
