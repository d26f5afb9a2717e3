"""Builds a user's envs, from an id or a function, alone or already batched."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from collectors.envs.checks import OLD_API, CheckedEnv
from collectors.envs.lookup import find_wrapper, import_user_module
from collectors.errors import UnusableEnvError


@dataclass(frozen=True)
class EnvFactory:
    """Carries the spec itself, so that an env registered at run time reaches other processes."""

    source: EnvSpec | Callable[..., Any]
    module: str = ""  # imported first, for whatever else it sets up
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    max_episode_steps: int | None = None

    def single(self) -> gym.Env:
        if isinstance(self.source, EnvSpec):
            if self.source.entry_point is None:
                raise UnusableEnvError("the env is batched; set env.vectorization=native")
            limits = {"max_episode_steps": self.max_episode_steps, "disable_env_checker": True}
            env = self._build(gym.make, self.source, **limits | self.kwargs)
        else:
            env = self._build(self.source, **self.kwargs)
            if hasattr(env, "num_envs") and not isinstance(env, gym.Env):
                raise UnusableEnvError("make_env gave a batched env; set env.vectorization=native")
            if not isinstance(env, gym.Env):
                detail = OLD_API if hasattr(env, "step") else "Return the env from it"
                raise UnusableEnvError(f"make_env gave {env!r}, not a gymnasium.Env. {detail}")
            if self.max_episode_steps:
                env = gym.wrappers.TimeLimit(env, self.max_episode_steps)
        return CheckedEnv(self._wrapped(env))

    def batched(self, num_envs: int) -> Any:
        return self._wrapped(self._bare_batch(num_envs))

    def _bare_batch(self, num_envs: int) -> Any:
        create: Any = self.source
        kwargs = dict(self.kwargs)
        if self.max_episode_steps:
            kwargs["max_episode_steps"] = self.max_episode_steps
        if isinstance(create, EnvSpec):
            if create.vector_entry_point:
                mode = "vector_entry_point"
                return self._build(gym.make_vec, create, num_envs, mode, **kwargs)
            kwargs = create.kwargs | kwargs
            create = create.entry_point
            create = load_env_creator(create) if isinstance(create, str) else create
        if "num_envs" in inspect.signature(create).parameters:
            kwargs.setdefault("num_envs", num_envs)
        return self._build(create, **kwargs)

    def _build(self, create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.module:
            import_user_module(self.module, "env.id")
        try:
            return create(*args, **kwargs)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise UnusableEnvError(f"the env needs something that is missing: {error}") from error
        except TypeError as error:
            if "unexpected keyword argument" in str(error) or "required positional" in str(error):
                raise UnusableEnvError(f"env.kwargs or env.wrappers is wrong: {error}") from error
            raise

    def _wrapped(self, env: Any) -> Any:
        try:
            for wrapper, kwargs in map(find_wrapper, self.wrappers):
                env = self._build(wrapper, env, **kwargs)
        except BaseException:
            env.close()
            raise
        return env
