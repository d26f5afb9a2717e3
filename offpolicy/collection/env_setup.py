"""How a config's envs are built, in whichever process needs them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv

from collectors.envs.adapter import Envs
from collectors.envs.describe import SpaceOptions
from collectors.envs.factory import EnvFactory
from collectors.envs.lookup import find_spec
from collectors.shmem.vector_env import ShmemVectorEnv
from offpolicy.config.schema import Config
from offpolicy.errors import ConfigError


@dataclass(frozen=True)
class EnvSetup:
    factory: EnvFactory
    num_envs: int
    options: SpaceOptions
    autoreset: str | None
    vectorization: str
    workers: int | None

    @staticmethod
    def of(config: Config, make_env: Callable[..., Any] | None = None) -> "EnvSetup":
        env = config.env
        if make_env is not None and not callable(make_env):
            raise ConfigError("make_env must be a function that builds the env, such as a lambda")
        if make_env is None and env.id is None:
            raise ConfigError(
                "env.id is not set. Name a task preset such as `pendulum`, or type env.id=ID. "
                "A run that was started with make_env= needs it again, through train()"
            )
        factory = EnvFactory(
            source=make_env or find_spec(str(env.id)),
            module="" if make_env else str(env.id).rpartition(":")[0],
            kwargs=env.kwargs,
            wrappers=env.wrappers,
            max_episode_steps=env.max_episode_steps,
        )
        options = SpaceOptions(env.action_low, env.action_high, env.actor_keys, env.critic_keys)
        return EnvSetup(
            factory, env.num_envs, options, env.autoreset, env.vectorization, env.workers
        )

    def for_evaluation(self, config: Config) -> "EnvSetup":
        kwargs = self.factory.kwargs | config.eval.env_kwargs
        count = min(self.num_envs, max(config.eval.episodes, 1))
        return replace(self, factory=replace(self.factory, kwargs=kwargs), num_envs=count)

    def build(self) -> Envs:
        return Envs(self._vector_env(), self.options, self.autoreset)

    def _vector_env(self) -> Any:
        if self.vectorization == "native":
            return self.factory.batched(self.num_envs)
        # The collector resets ended envs itself, after it has copied their final observations.
        makers, mode = [self.factory.single] * self.num_envs, AutoresetMode.DISABLED
        if self.vectorization == "shmem":
            return ShmemVectorEnv(makers, autoreset_mode=mode, workers=self.workers)
        return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
