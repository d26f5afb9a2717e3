"""The one place that turns a vector env's steps into transitions, in every autoreset mode."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from collectors.envs import instances
from collectors.envs.checks import (
    FormError,
    as_array,
    as_flags,
    checked_call,
    info_entry,
    info_number,
    read_part,
    unpacked,
)
from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.spaces import Part, Spaces
from collectors.errors import BadOutputError, UnusableEnvError
from collectors.support.isolation import EnvScope, seed_global_generators
from collectors.support.tree import dotted, leaves, map_leaves, to_numpy

AUTORESET_MODES = {"nextstep": "next_step", "samestep": "same_step", "disabled": "disabled"}
SUCCESS_KEYS = ("is_success", "success")


class Episode(NamedTuple):
    total_reward: float
    length: int
    success: float | None


class CutEpisode(Episode):
    """One that had not ended when its figures were taken."""


class Transitions(NamedTuple):
    """Arrays with a row for each env. They are copies, whatever the env does with its own."""

    next_views: dict[str, Any]  # the true next observations, under "obs" and perhaps "critic"
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # never set together with `terminated`
    valid: np.ndarray | None  # false where the step only reset its env; None if all are valid
    episodes: dict[int, Episode]  # those that ended, by env


class Envs:
    """Call `restart` once, then `observe` and `step` in turn, all inside `scope`.

    It takes a user's batched env, or with `checked` a vector of `CheckedEnv`s.
    """

    def __init__(
        self,
        vector_env: Any,
        options: SpaceOptions,
        autoreset: str | None,
        *,
        checked: bool = False,
        success_on_any_step: bool = False,
        scope: EnvScope | None = None,
    ) -> None:
        self._env, self.scope = vector_env, scope or EnvScope()
        instances.claim(vector_env, self)
        try:
            self.spaces, self.wrapper_names = (_describe_checked if checked else _describe_batched)(
                vector_env, options
            )
            self.count = int(vector_env.num_envs)
            self._mode = _autoreset_mode(vector_env, autoreset)
        except BaseException:
            self._close()
            raise
        sides = {"obs": self.spaces.actor, "critic": self.spaces.critic}
        self._sides = {
            name: tuple(map(_flat, parts)) if checked else parts
            for name, parts in sides.items()
            if parts
        }
        self._returns = np.zeros(self.count)
        self._lengths = np.zeros(self.count, np.int64)
        self._best_success = np.full(self.count, np.nan) if success_on_any_step else None
        self._ended: np.ndarray | None = None
        self._seed: int | None = None
        self._tensor_like: Any = None
        self._info: Any = {}
        self._views: dict[str, Any] = {}
        self.steps = 0

    def restart(self, seed: int) -> None:
        """Have the next `observe` begin new episodes everywhere."""
        self._seed = seed

    @property
    def inside_episode(self) -> bool:
        return self._seed is None and bool(self._lengths.any())

    def observe(self) -> dict[str, Any]:
        """What the policy acts on. Resets happen here, so an episode never begins before a wait."""
        try:
            if self._seed is not None:
                self._reset_all(self._seed)
            elif self._ended is not None and self._mode == "disabled":
                result = self._env.reset(options={"reset_mask": self._for_env(self._ended)})
                obs, _ = unpacked(result, 2, "reset")
                self._views = _merged(self._ended, self._checked_views(obs), self._views)
                self._ended = None
        except FormError as error:
            raise error.at("the batched env, in a reset", self.steps) from None
        return self._views

    def step(self, actions: np.ndarray) -> Transitions:
        self.steps += 1
        actions = self._for_env(self.spaces.to_env_units(actions))
        result = (
            self._env.step(actions) if self.steps > 1 else checked_call(self._env.step, 5, actions)
        )
        try:
            return self._transitions(*unpacked(result, 5, "step"))
        except FormError as error:
            raise error.at("the batched env", self.steps) from None

    def _reset_all(self, seed: int) -> None:
        seed_global_generators(seed)
        obs, _ = checked_call(self._env.reset, 2, seed=seed)
        self._views = self._checked_views(obs)
        self._tensor_like = next((x for _, x in leaves(obs) if hasattr(x, "detach")), None)
        self._begin_episodes(slice(None))
        self._seed = self._ended = None

    def _begin_episodes(self, envs: slice | np.ndarray) -> None:
        self._returns[envs] = self._lengths[envs] = 0
        if self._best_success is not None:
            self._best_success[envs] = np.nan

    def _transitions(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, info: Any
    ) -> Transitions:
        self._info, shape = info, (self.count,)
        exact_rewards = as_array(rewards, shape, float, "reward")
        with np.errstate(over="ignore"):
            rewards = exact_rewards.astype(np.float32)
        self._require_finite("reward", rewards)
        terminated = as_flags(terminated, shape, "terminated")
        ended = terminated | as_flags(truncated, shape, "truncated")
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
        if self._best_success is not None:
            self._best_success = np.fmax(self._best_success, self._success())
        episodes = {}
        if self._ended is not None:
            if self._mode == "same_step":
                next_views = self._final_views(ended)
            episodes = self.episodes_so_far(np.flatnonzero(ended))
            self._begin_episodes(ended)
        return Transitions(
            next_views, rewards, terminated, ended & ~terminated, self._valid, episodes
        )

    def episodes_so_far(self, indices: np.ndarray) -> dict[int, Episode]:
        success = self._success() if self._best_success is None else self._best_success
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
        if (
            self._mode == "same_step"
            and self._ended is not None
            and (final := info_entry(self._info, "final_info")[0]) is not None
        ):
            values = np.where(self._ended, _info_column(final, key, self.count), values)
        return values if self._valid is None else np.where(self._valid, values, np.nan)

    @property
    def frames_per_second(self) -> float | None:
        return (getattr(self._env, "metadata", None) or {}).get("render_fps")

    def render(self) -> Any:
        """The first env's picture, or one of them all if that is what a batched env gives."""
        frames = self._env.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def find_attribute(self, name: str) -> Any:
        """Of the first env or any wrapper around it. None if it has none in this process."""
        return instances.find_attribute(self._env, name)

    def close(self) -> None:
        with self.scope:
            self._close()

    def _close(self) -> None:
        instances.release(self._env)
        try:
            if hasattr(self._env, "close"):
                self._env.close()
        except (Exception, SystemExit) as error:  # all that was learnt stands
            warnings.warn(f"the env failed while it was closed: {error!r}", stacklevel=1)

    def _success(self) -> np.ndarray:
        first, second = map(self.info_values, SUCCESS_KEYS)
        return np.where(np.isnan(first), second, first)

    def _for_env(self, array: np.ndarray) -> Any:
        if self._tensor_like is None:
            return array
        import torch

        return torch.tensor(array, device=self._tensor_like.device)

    def _checked_views(self, obs: Any) -> dict[str, Any]:
        views = self._read(obs, (self.count,))
        self._require_valid(views)
        return views

    def _read(self, obs: Any, batch_shape: tuple[int, ...]) -> dict[str, Any]:
        views = {}
        for side, parts in self._sides.items():
            arrays = {part.name: read_part(obs, part, batch_shape) for part in parts}
            views[side] = arrays.get("", arrays)
        return views

    def _final_views(self, ended: np.ndarray) -> dict[str, Any]:
        found = (info_entry(self._info, key)[0] for key in ("final_obs", "final_observation"))
        if (final := next((one for one in found if one is not None), None)) is None:
            raise UnusableEnvError(
                "an episode ended, but info has neither final_obs nor final_observation, so its "
                "last observation is lost. Have the env report it, or correct env.autoreset"
            )
        try:
            if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
                views = map_leaves(np.copy, self._views)
                for index in np.flatnonzero(ended):
                    rows = leaves(self._read(final[index], ()))
                    for (_, column), (_, row) in zip(leaves(views), rows, strict=True):
                        column[index] = row
            else:
                views = _merged(ended, self._read(final, (self.count,)), self._views)
        except (FormError, IndexError) as error:
            raise FormError(
                f"in the final observations, which need an entry for every env, {error}"
            ) from None
        self._require_valid(views)
        return views

    def _require_valid(self, views: dict[str, Any]) -> None:
        for side, parts in self._sides.items():
            for part in parts:
                values = views[side][part.name] if part.path else views[side]
                if part.dtype == "float32":
                    self._require_finite(part.name, values, "observation")
                elif part.categories:
                    self._require_categories(part, values.reshape(self.count, -1))

    def _require_categories(self, part: Part, values: np.ndarray) -> None:
        first, count = np.array(part.categories).T
        for env, element in np.argwhere((values < first) | (values >= first + count))[:1]:
            low, name = first[element], dotted("observation", part.name)
            allowed = f"{low} to {low + count[element] - 1}"
            error = FormError(
                f"the {name} is {values[env, element]}, outside its space's {allowed}"
            )
            raise error.at(f"env {env}", self.steps)

    def _require_finite(self, name: str, values: np.ndarray, group: str = "") -> None:
        finite = np.isfinite(values)
        if np.count_nonzero(finite) < finite.size:
            position = tuple(np.argwhere(~finite)[0])
            raise BadOutputError(
                f"env {position[0]}, step {self.steps}: the {dotted(group, name)} is not finite as "
                f"float32 ({values[position]}). The step was not stored; correct the env"
            )


def _describe_batched(env: Any, options: SpaceOptions) -> tuple[Spaces, tuple[str, ...]]:
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, name):
            raise UnusableEnvError(
                f"env.vectorization=native needs a batched env, and this one has no {name}. Add "
                "that attribute, or use env.vectorization=sync"
            )
    spaces = describe(env.single_observation_space, env.single_action_space, options)
    return spaces, instances.wrapper_names(env)


def _describe_checked(vector: Any, _options: SpaceOptions) -> tuple[Spaces, tuple[str, ...]]:
    first, *others = vector.get_attr("described")
    for number, spaces in enumerate(others, 1):
        if spaces != first:
            raise UnusableEnvError(
                f"env {number} has {spaces}, but env 0 has {first}. All need the same spaces"
            )
    return first, vector.get_attr("wrapper_names")[0]


def _flat(part: Part) -> Part:
    """As a `CheckedEnv` returns it."""
    return replace(part, path=(part.name,) if part.path else ())


def _merged(mask: np.ndarray, chosen: Any, others: Any) -> Any:
    def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return map_leaves(merge, chosen, others)


def _info_column(info: Any, key: str, count: int) -> np.ndarray:
    """An info only feeds the logs, so whatever makes no sense counts as missing."""
    if isinstance(info, Mapping):
        values, mask = info_entry(info, key)
    elif isinstance(info, list | tuple | np.ndarray):  # one for each env, before Gymnasium 1.0
        values, mask = [info_entry(entry, key)[0] for entry in info], True
    else:
        values = None
    if values is not None:
        with contextlib.suppress(TypeError, ValueError):
            if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(
                object
            ):
                values = [info_number(value) for value in values]
            numbers = to_numpy(values).astype(float)
            numbers = (
                numbers.reshape(count, -1).mean(1)
                if numbers.ndim and numbers.shape != (count,)
                else numbers
            )
            return np.where(np.broadcast_to(to_numpy(mask), count), numbers, np.nan)
    return np.full(count, np.nan)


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
