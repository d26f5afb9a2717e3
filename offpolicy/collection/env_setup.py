"""How a config's envs are built, in whichever process needs them."""

import inspect
import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from collectors.envs.adapter import Envs, StepOptions
from collectors.envs.corrections import CorrectedEnv
from collectors.envs.describe import SpaceOptions
from collectors.envs.factory import EnvFactory
from collectors.envs.infos import SUCCESS_KEYS
from collectors.envs.lookup import find_env
from collectors.envs.memory import EnvMemory
from collectors.envs.simulators.libraries import LIBRARIES, build_task
from collectors.envs.single.checked import CheckedEnv
from collectors.envs.single.serial import SerialEnvs
from collectors.envs.single.trials import require_own_worlds
from collectors.sample import EnvSample, sample_env
from collectors.shmem.vector_env import ShmemVectorEnv
from collectors.stages.stage import Stage
from collectors.support.isolation import EnvScope
from collectors.support.machine import available_memory
from offpolicy.collection.interface import EnvInfo
from offpolicy.collection.seeds import BUILD_SEED, seed_for
from offpolicy.config.demos import reads_recordings
from offpolicy.config.modes import Mode
from offpolicy.config.schema import Config
from offpolicy.config.stages import stages_of
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra
from offpolicy.policies.bases import load_base

NO_ENV = (
    "env.id is not set. Name a task preset such as `pendulum`, or type env.id=ID. A run that was "
    "started with make_env= has no id: resume it with train(..., make_env=), and play it with "
    "env.id=module:function"
)

ONE_FOR_EACH = "Use env.vectorization=shmem, or env.num_envs=1 with collectors.count above 0"


@dataclass(frozen=True)
class EnvSetup:
    """`of` gives the run's, from which the `for_` methods derive those of its parts.

    Indices go to the collectors' envs first, then to the evaluation's, and then to any others.
    """

    config: Config
    factory: EnvFactory
    num_envs: int
    vectorization: str
    seed: int
    workers: int | None = None
    first_index: int = 0
    tries_seeds: bool = False
    is_sampled: bool = False
    in_window: bool = False
    memory: EnvMemory | None = None  # only for collectors on this machine
    free_memory: int = 0  # before any env was built

    @staticmethod
    def of(config: Config, make_env: Callable[..., Any] | None = None) -> "EnvSetup":
        env = config.env
        if make_env is not None and not callable(make_env):
            raise ConfigError("make_env must be a function that builds the env, such as a lambda")
        if make_env is None and env.id is None:
            raise ConfigError(NO_ENV)
        source: Any = make_env
        module, seed_kwarg = "", env.seed_kwarg
        if env.library in LIBRARIES:
            if make_env is not None:
                raise ConfigError("make_env and env.library each build the env; keep one")
            source = partial(build_task, env.library, str(env.id), runs_gpu=_named_gpu(config))
            seed_kwarg = "seed"
        elif make_env is None:
            source, module = find_env(str(env.id)), str(env.id).rpartition(":")[0]
        factory = EnvFactory(
            source=source,
            module=module,
            kwargs=env.kwargs,
            wrappers=env.wrappers,
            max_episode_steps=env.max_episode_steps,
            index_kwarg=env.index_kwarg,
            seed_kwarg=seed_kwarg,
        )
        if (env.features or "").startswith("timm:"):
            require_extra("timm")
        if env.pixels:
            require_extra("video")
            factory = _with_render_mode(factory, "rgb_array")
        counts = env.num_envs, env.vectorization, config.seed, env.workers
        return EnvSetup(config, factory, *counts, free_memory=available_memory())

    @property
    def options(self) -> SpaceOptions:
        env = self.config.env
        names = {one.name for one in fields(SpaceOptions)} & vars(env).keys()
        options = SpaceOptions(**{name: getattr(env, name) for name in names})
        if not (library := LIBRARIES.get(env.library)):
            return options
        return replace(
            options, actor_group=library.actor_group, critic_groups=library.critic_groups
        )

    @property
    def mode(self) -> Mode:
        return Mode.of(self.config)

    @property
    def success_keys(self) -> tuple[str, ...]:
        return (key,) if (key := self.config.log.success_key) else SUCCESS_KEYS

    def reseeded(self, *numbers: int) -> "EnvSetup":
        return replace(self, seed=seed_for(self.seed, BUILD_SEED, *numbers))

    def for_collector(self, number: int) -> "EnvSetup":
        in_doubt = self.mode.is_batched and not self.factory.seed_kwarg
        return replace(
            self.reseeded(number),
            first_index=number * self._instances,
            tries_seeds=in_doubt and self.may_be_tried and number == 0,
            is_sampled=reads_recordings(self.config) and number == 0,
            memory=self._memory(),
        )

    def _memory(self) -> EnvMemory | None:
        config = self.config
        if config.collectors.backend == "ray":
            return None
        collectors = max(config.collectors.count, 1)
        plays_apart = config.eval.episodes and not self.mode.evaluation_borrows
        envs = collectors * self.num_envs + (self.for_evaluation().num_envs if plays_apart else 0)
        return EnvMemory(self.free_memory, envs, collectors)

    def for_evaluation(self) -> "EnvSetup":
        config = self.config
        collectors = 0 if self.mode.is_alone else max(config.collectors.count, 1)
        setup = replace(
            self,
            factory=replace(self.factory, kwargs=self.factory.kwargs | config.eval.env_kwargs),
            num_envs=self._indexed_envs or min(self.num_envs, max(config.eval.episodes, 1)),
            seed=seed_for(config.seed, BUILD_SEED),
            first_index=collectors * self._instances,
        )
        if self.num_envs == 1 < setup.num_envs:  # each had a process to itself, and may need one
            return replace(setup, vectorization="shmem", workers=setup.num_envs)
        return setup

    @property
    def evaluation_episodes(self) -> int:
        envs = self._indexed_envs or 1
        return -(-self.config.eval.episodes // envs) * envs

    @property
    def _indexed_envs(self) -> int | None:
        """An index may choose a task, so evaluation has as many as training, and plays each."""
        if self.factory.index_kwarg is None or self.mode.is_batched:
            return None
        return self.num_envs * max(self.config.collectors.count, 1)

    def for_hindsight(self) -> "EnvSetup":
        return self._alone(self.for_evaluation()._next_index + self.config.eval.video)

    def for_rendering(self, mode: str, beside_evaluation: bool = False) -> "EnvSetup":
        library = LIBRARIES.get(self.config.env.library)
        if library and not library.renders and mode == "rgb_array":
            raise ConfigError(
                f"{library.title} hands out no pictures, so it cannot be filmed here. Leave out "
                "eval.video and --video, and use the video_recorders of the task's own config"
            )
        evaluation = self.for_evaluation()
        factory = (
            evaluation.factory
            if self.config.env.pixels
            else _with_render_mode(evaluation.factory, mode)
        )
        index = evaluation._next_index if beside_evaluation else evaluation.first_index
        return replace(evaluation._alone(index), factory=factory, in_window=mode == "human")

    def build(self, own_process: bool = False) -> Envs:
        """`own_process` says that nothing else in this process needs protecting from the envs."""
        config, checked = self.config, not self.mode.is_batched
        with (scope := EnvScope(own_process)):
            env, time_limit = (self._vector_of_singles(), None) if checked else self._batch()
            options = StepOptions(
                autoreset=config.env.autoreset,
                checked=checked,
                time_limit=time_limit,
                success_keys=self.success_keys,
                success_on_any_step=config.log.success == "any",
                needs_final_obs=config.replay.hindsight > 0,
                info_keys=config.log.info_keys,
                intervention_key=config.env.intervention_key,
                tries_seeds=self.tries_seeds,
                stage_keys=[key for stage in self.stages for key in stage.info_keys],
            )
            return Envs(env, self.options, options, scope)

    def describe(self, envs: Envs) -> EnvInfo:
        """Of the envs that it built."""
        members, memory = envs.members, self.memory
        if memory:
            memory.require_room(members.bytes_each)
        with envs.scope:
            robot = members.robot()
            if members.has_state:
                members.states()  # a state that cannot be stored is named now
        settings = self.config.env
        if settings.control_hz:
            robot["control_period"] = 1 / settings.control_hz
        if "control_period" in robot:
            robot["control_period"] *= settings.action_repeat
        sample = sample_env(envs, self.may_be_tried) if self.is_sampled else EnvSample()
        if settings.action_chunk > 1:  # its lengths are in chunks, and so are not exact
            sample = replace(sample, terminated_after=set(), timed_out_after=set())
        return EnvInfo(
            spaces=envs.spaces,
            num_envs=envs.count,
            wrapper_names=envs.wrapper_names,
            device=envs.device,
            time_limit=envs.time_limit,
            sample=sample,
            warnings=envs.take_warnings(),
            finishes_episodes=self.mode.is_alone and envs.count == 1,
            patient_resets=self.mode.is_alone,
            robot=robot,
            own_spaces=members.own_spaces,
            marks=members.marks,
            memory_left=memory.left_by(members.bytes_each)
            if memory and members.bytes_each
            else None,
        )

    @property
    def may_be_tried(self) -> bool:
        """Trying takes a few resets and random steps, which a real robot is spared."""
        return not (self.mode.is_alone and self.num_envs == 1)

    @property
    def seconds_to_start(self) -> float:
        """A simulator may take as long anywhere as in a collector."""
        return (self.config.collectors.timeout or math.inf) if self.mode.is_batched else 0.0

    def build_single(self, number: int) -> Any:
        """A `CheckedEnv`, inside any stages."""
        settings, log = self.config.env, self.config.log
        with self.memory.building_one() if self.memory else nullcontext():
            env = self.factory.single(self.first_index + number, self.seed + number)
        if settings.pixels:
            env = self._with_pixels(env, settings.pixels)
        checks = (env, number, self.options, (*self.success_keys, *log.info_keys))
        key = settings.intervention_key
        env = CorrectedEnv(*checks, key) if key else CheckedEnv(*checks)
        env.bytes_taken = self.memory.bytes_each if self.memory else 0
        with ExitStack() as on_error:
            on_error.callback(env.close)
            for stage in self.stages:
                env = stage.around(env)
            on_error.pop_all()
        return env

    @property
    def stages(self) -> list[Stage]:
        any_frame_keys = self.success_keys if self.config.log.success == "any" else ()
        return stages_of(self.config, load_base, any_frame_keys)

    def _with_pixels(self, env: gym.Env, side: int) -> gym.Env:
        from collectors.envs.single.pixels import Pixels  # it needs an extra

        settings = self.config.env
        keeps_state = bool(settings.actor_keys or settings.critic_keys)
        env = Pixels(env, side, settings.action_repeat, keeps_state)
        return gym.wrappers.HumanRendering(env) if self.in_window else env

    @property
    def _instances(self) -> int:
        return 1 if self.mode.is_batched else self.num_envs

    @property
    def _next_index(self) -> int:
        return self.first_index + self._instances

    def _alone(self, index: int) -> "EnvSetup":
        vectorization = self.vectorization if self.mode.is_batched else "sync"
        return replace(self, num_envs=1, vectorization=vectorization, first_index=index)

    def _batch(self) -> tuple[Any, int | None]:
        autoreset = self.config.env.autoreset
        return self.factory.batched(self.num_envs, self.first_index, self.seed, autoreset)

    def _vector_of_singles(self) -> Any:
        makers = [partial(self.build_single, number) for number in range(self.num_envs)]
        if self.vectorization == "sync":
            envs = SerialEnvs(makers)
            with ExitStack() as on_error:
                on_error.callback(envs.close)
                for other in envs.envs[1:2]:
                    require_own_worlds(envs.envs[0], other, ONE_FOR_EACH)
                on_error.pop_all()
            return envs
        # The collector resets ended envs itself, after it has copied their final observations.
        mode, workers = AutoresetMode.DISABLED, self.workers
        return ShmemVectorEnv(makers, autoreset_mode=mode, workers=workers)


def _with_render_mode(factory: EnvFactory, mode: str) -> EnvFactory:
    kwargs = factory.kwargs | {"render_mode": mode}
    if callable(factory.source):
        try:
            inspect.signature(factory.source).bind_partial(**kwargs)
        except TypeError:  # the function may set it itself
            return factory
    return replace(factory, kwargs=kwargs)


def _named_gpu(config: Config) -> int | None:
    """The collectors' own, or else the learner's if they share its machine."""
    names = [config.collectors.device] + [config.device] * (config.collectors.backend != "ray")
    return next((int(name[5:]) for name in names if name.startswith("cuda:")), None)
