"""Builds a user's envs, from an id or a function, alone or already batched."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from collectors.envs.batched.wrapping import with_gymnasium_wrapper, without_single_wrappers
from collectors.envs.checks import OLD_API
from collectors.envs.lookup import enter_module, find_wrapper
from collectors.errors import UnusableEnvError
from collectors.support.display import prepare_offscreen_rendering
from collectors.support.isolation import seed_global_generators
from collectors.support.triton_first import import_triton


@dataclass(frozen=True)
class EnvFactory:
    """Carries the spec itself, so that an env registered at run time reaches other processes."""

    source: EnvSpec | Callable[..., Any]
    module: str = ""  # imported first, for whatever else it sets up
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    max_episode_steps: int | None = None
    index_kwarg: str | None = None
    seed_kwarg: str | None = None

    def single(self, index: int, seed: int) -> gym.Env:
        kwargs = self._prepare(index, seed)
        if isinstance(self.source, EnvSpec):
            if self.source.entry_point is None:
                raise UnusableEnvError("the env is batched; set env.vectorization=native")
            limits = {"max_episode_steps": self.max_episode_steps, "disable_env_checker": True}
            return self._wrapped(
                self._build(gym.make, self.source, **limits | kwargs), self.wrappers
            )
        env, wrappers = self._build(self.source, **kwargs), list(self.wrappers)
        if hasattr(env, "num_envs") and not isinstance(env, gym.Env):
            raise UnusableEnvError("the factory gave a batched env; set env.vectorization=native")
        if hasattr(env, "step") and not isinstance(env, gym.Env) and wrappers:
            env = self._wrapped(env, [wrappers.pop(0)])  # an adapter, such as robosuite's
        if not isinstance(env, gym.Env):
            detail = OLD_API if hasattr(env, "step") else "Return the env from it"
            raise UnusableEnvError(f"the factory gave {env!r}, not a gymnasium.Env. {detail}")
        if self.max_episode_steps:
            env = gym.wrappers.TimeLimit(env, self.max_episode_steps)
        return self._wrapped(env, wrappers)

    def batched(
        self, num_envs: int, index: int, seed: int, autoreset: str | None
    ) -> tuple[Any, int | None]:
        """The env, and a time limit that it may not keep itself."""
        env, limit = self._bare_batch(num_envs, self._prepare(index, seed))
        env, wrappers_limit = without_single_wrappers(env)
        limit = limit or (None if self.max_episode_steps else wrappers_limit)
        try:
            for create, kwargs, is_bare in (find_wrapper(one, True) for one in self.wrappers):
                if create is gym.wrappers.TimeLimit:
                    limit = self._build(lambda max_episode_steps: max_episode_steps, **kwargs)
                elif is_bare or _needs_vector_env(create, env):
                    env = self._build(with_gymnasium_wrapper, env, create, autoreset, **kwargs)
                else:
                    env = self._build(create, env, **kwargs)
        except BaseException:
            getattr(env, "close", lambda: None)()
            raise
        return env, limit

    def _prepare(self, index: int, seed: int) -> dict[str, Any]:
        """Ready the process for a new env, and return its constructor's arguments."""
        may_render = callable(self.source) or "render" in repr((self.kwargs, self.source.kwargs))
        if may_render or "MUJOCO_GL" in os.environ:
            prepare_offscreen_rendering()
            import_triton()
        if self.module:
            enter_module(self.module)
        seed_global_generators(seed)
        own = {self.index_kwarg: index, self.seed_kwarg: seed}
        return self.kwargs | {name: value for name, value in own.items() if name}

    def _bare_batch(self, num_envs: int, kwargs: dict[str, Any]) -> tuple[Any, int | None]:
        create: Any = self.source
        limit = self.max_episode_steps
        if isinstance(spec := create, EnvSpec):
            if spec.vector_entry_point and not spec.additional_wrappers:
                kwargs |= {"max_episode_steps": limit} if limit else {}
                mode = "vector_entry_point"
                return self._build(gym.make_vec, spec, num_envs, mode, **kwargs), None
            kwargs, limit = spec.kwargs | kwargs, limit or spec.max_episode_steps
            create = spec.entry_point
            create = load_env_creator(create) if isinstance(create, str) else create
            if spec.additional_wrappers:
                create = partial(gym.make, spec, max_episode_steps=limit, disable_env_checker=True)
        parameters = inspect.signature(create).parameters
        is_loose = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if "max_episode_steps" in parameters and self.max_episode_steps:
            kwargs["max_episode_steps"], limit = limit, None
        if "num_envs" in parameters:
            kwargs.setdefault("num_envs", num_envs)
        # A loose keyword may be passed on to a simulator, be swallowed, or be refused further in.
        offers = {"num_envs": num_envs} if is_loose and num_envs > 1 else {}
        if is_loose and self.max_episode_steps:
            offers["max_episode_steps"] = self.max_episode_steps
        return self._build(_with_offers, create, offers, kwargs), limit

    def _build(self, create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return create(*args, **kwargs)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise UnusableEnvError(f"the env needs something that is missing: {error}") from error
        except TypeError as error:
            if "unexpected keyword argument" in str(error) or "required positional" in str(error):
                keys = (
                    "env.kwargs"
                    + ", env.index_kwarg" * bool(self.index_kwarg)
                    + ", env.seed_kwarg" * bool(self.seed_kwarg)
                )
                raise UnusableEnvError(f"{keys} or env.wrappers is wrong: {error}") from error
            raise
        except AssertionError as error:
            _explain_mujoco_version(error)
            raise

    def _wrapped(self, env: Any, wrappers: list[Any]) -> Any:
        try:
            for wrapper, kwargs, _ in map(find_wrapper, wrappers):
                env = self._build(wrapper, env, **kwargs)
        except BaseException:
            env.close()
            raise
        return env


def _with_offers(create: Callable[..., Any], offers: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    try:
        return create(**offers | kwargs)
    except TypeError as error:
        taken = {name: value for name, value in offers.items() if repr(name) not in str(error)}
        if taken == offers:
            raise
    return _with_offers(create, taken, kwargs)


def _needs_vector_env(wrapper: Any, env: Any) -> bool:
    is_vector_wrapper = isinstance(wrapper, type) and issubclass(wrapper, gym.vector.VectorWrapper)
    return is_vector_wrapper and not isinstance(env, gym.vector.VectorEnv)


def _explain_mujoco_version(error: AssertionError) -> None:
    """Gymnasium-Robotics 1.4 and robosuite 1.5 assert joint types in a way that MuJoCo 4 fails."""
    version = getattr(sys.modules.get("mujoco"), "__version__", "0")
    raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
    known = "gymnasium_robotics" in raised_in or "robosuite" in raised_in
    if known and not str(error) and int(version.split(".")[0]) >= 4:
        raise UnusableEnvError(
            f"this task's library fails with MuJoCo {version}. Install mujoco==3.3.7"
        ) from error
