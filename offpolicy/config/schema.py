"""Every key of a config. Those that a learner follows are declared in `learners.settings`.

From OmegaConf 2.4 on, the dataclasses are a structured config that it accepts.
"""

import enum
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass, make_dataclass
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from learners.schedules import Curve
from learners.settings import (
    POSITIVE,
    POSITIVE_SHARE,
    SHARE,
    Role,
    Settings,
    at_least,
    between,
    field_with,
    has_role,
    setting,
)

Auto = Literal["auto"]
CLASS_NAME = re.compile(r"[\w.]+:\w+")


class RunRole(enum.Enum):
    """What a key means for a run. Without a role, it bears on learning and may change on resume."""

    FIXED = enum.auto()  # it defines the task or what stored rows mean, so a run cannot change it
    REWARDS = enum.auto()  # a change may make the stored rewards stale
    SCORES = enum.auto()  # returns from before a change cannot be compared with those after it
    INCIDENTAL = enum.auto()  # it only says how a run is carried out or recorded
    PATH = enum.auto()


FIXED, REWARDS, SCORES, INCIDENTAL, PATH = RunRole


def union_members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _as_key(declared: Field[Any]) -> tuple[str, Any, Any]:
    """A learner's setting as a config holds it: with lists for tuples, and perhaps `auto`."""
    kinds = [
        list[get_args(kind)[0]] if get_origin(kind) is tuple else kind  # type: ignore[misc]
        for kind in union_members(declared.type)
    ]
    default = getattr(Settings(), declared.name)
    if declared.metadata["has_auto"]:
        kinds, default = [*(kind for kind in kinds if kind is not NoneType), Auto], "auto"
    default = list(default) if isinstance(default, tuple) else default
    return declared.name, reduce(operator.or_, kinds), field_with(default, declared.metadata)


_LEARNER_FIELDS = [one for one in fields(Settings) if not has_role(one, Role.DERIVED)]
_LearnerKeys: Any = make_dataclass("_LearnerKeys", map(_as_key, _LEARNER_FIELDS))


@dataclass
class EnvConfig:
    id: str | None = setting(None, "the env", FIXED)
    library: Literal["gymnasium", "envpool", "maniskill", "isaaclab", "mjlab", "playground"] = (
        setting("gymnasium", "whose task the id names", FIXED)
    )
    kwargs: dict[str, Any] = setting({}, "the env's arguments", REWARDS, SCORES)
    wrappers: list[Any] = setting([], "the env's wrappers", REWARDS, SCORES)
    index_kwarg: str | None = setting(None, "the argument that gets an env's index", INCIDENTAL)
    seed_kwarg: str | None = setting(None, "the argument that gets an env's seed")
    num_envs: int = setting(1, "the envs of each collector", between(1, 1_000_000))
    vectorization: Literal["sync", "shmem", "native"] = setting(
        "sync", "how envs are batched", INCIDENTAL
    )
    workers: int | None = setting(None, "the processes for shmem envs", at_least(1), INCIDENTAL)
    autoreset: Literal["next_step", "same_step", "no_final_obs", "disabled"] | None = setting(
        None, "how a batched env resets"
    )
    single_instance: bool = setting(False, "whether only one env may exist")
    max_episode_steps: int | None = setting(None, "the time limit", at_least(1), SCORES)
    action_repeat: int = setting(1, "the frames for each decision", at_least(1), FIXED)
    control_hz: float | None = setting(None, "the steps a second, by the clock", POSITIVE, FIXED)
    features: str | None = setting(None, "the frozen encoder of pictures", FIXED)
    base_policy: str | None = setting(None, "the frozen policy that is corrected", PATH)
    residual_scale: float = setting(0.1, "the largest correction", POSITIVE_SHARE, FIXED)
    proposal_noise: float = setting(0.7, "the errors that rows give the base", at_least(0))
    action_chunk: int = setting(1, "the actions in each decision", between(1, 100), FIXED)
    history: int | None = setting(
        None, "the observations in a policy's input", between(1, 1000), FIXED
    )
    history_actions: bool = setting(False, "whether the history has the actions too", FIXED)
    pixels: int | None = setting(
        None, "the side of a rendered observation", between(8, 2048), FIXED
    )
    image_keys: list[str] = setting([], "further parts that are images", FIXED)
    intervention_key: str | None = setting(None, "the info key of a corrected action", FIXED)
    action_low: float | list[float] | None = setting(None, "the lowest action", FIXED)
    action_high: float | list[float] | None = setting(None, "the highest action", FIXED)
    discrete_actions: dict[str, Any] = setting({}, "the dimensions that are choices", FIXED)
    actor_keys: list[str] | None = setting(None, "what the actor sees", FIXED)
    critic_keys: list[str] | None = setting(None, "what the critics see", FIXED)


@dataclass
class _AlgoName:
    name: str = setting("sac", "the algorithm", FIXED)


@dataclass
class AlgoConfig(_LearnerKeys, _AlgoName):
    """The learner's keys, and those that the run applies itself."""

    batch_size: int = setting(256, "the rows in an update", at_least(1))
    n_step: int = setting(1, "the steps of reward in a target", between(1, 1000))
    noise_hold: float = setting(1.0, "how long exploration noise is kept", at_least(1))
    noise_schedule: Curve = setting("constant", "how exploration noise falls")
    final_noise: float = setting(0.0, "the last exploration noise", at_least(0))


@dataclass
class ReplayConfig:
    capacity: int = setting(1_000_000, "the rows held", at_least(1))
    sampler: Literal["uniform", "prioritized"] = setting("uniform", "how rows are drawn")
    recent: float = setting(0.0, "the share of rows that lean to the newest", SHARE)
    priority_exponent: float = setting(0.6, "the priorities' exponent", POSITIVE_SHARE)
    priority_beta: float = setting(0.4, "the importance weights' first exponent", SHARE)
    hindsight: float = setting(0.0, "the share of relabelled goals", SHARE)
    path: str | None = setting(None, "a file for the live replay", PATH, INCIDENTAL)
    prefill: str | None = setting(None, "the data to start from", PATH)
    transfer: Literal["auto", "host", "pinned", "resident"] = setting(
        "auto", "how batches reach the device", INCIDENTAL
    )


@dataclass
class DemosConfig:
    path: list[str] = setting([], "the demonstrations", PATH, FIXED)
    share: float = setting(0.5, "their share of each batch", SHARE)
    action_units: Literal["auto", "env", "unit"] = setting("auto", "their actions' units", FIXED)
    action_repeat: int | Auto = setting(
        "auto", "the frames in each of their steps", at_least(1), FIXED
    )
    keys: dict[str, Any] = setting({}, "their names for the observation's parts", FIXED)
    endings: Literal["auto", "terminal", "timeout"] = setting("auto", "what their ends mean", FIXED)
    reward: Literal["recorded", "last_step"] = setting("recorded", "what they are paid", FIXED)
    max_corrections: int = setting(50_000, "the corrected steps held", at_least(100))
    max_successes: int = setting(0, "the steps of the run's own successes held", at_least(0))


@dataclass
class CollectorsConfig:
    count: int = setting(1, "the number of collectors", between(0, 10_000))
    backend: Literal["process", "ray"] = setting("process", "where collectors run", INCIDENTAL)
    device: str = setting("auto", "where collectors run the policy", INCIDENTAL)
    address: str | None = setting(None, "the Ray cluster", INCIDENTAL)
    cpus: float = setting(1.0, "the CPUs of a Ray actor", at_least(0), INCIDENTAL)
    max_lead: int | Auto | None = setting("auto", "how far collectors run ahead", at_least(0))
    restarts: int = setting(0, "how many failed collectors are replaced", at_least(0), INCIDENTAL)
    timeout: float | None = setting(300.0, "when a step counts as hung", POSITIVE, INCIDENTAL)


@dataclass
class TrainConfig:
    total_steps: int = setting(1_000_000, "the run's length", at_least(0))
    offline_updates: int = setting(0, "the updates before the first env step", at_least(0))
    learning_starts: int = setting(1000, "the warm-up's length", at_least(0))
    updates_per_step: float | Auto = setting(1.0, "the ratio of updates to env steps", POSITIVE)
    max_updates_per_step: float = setting(8.0, "the bound on an automatic ratio", POSITIVE)
    critic_warmup: int = setting(0, "the updates that leave the actor as it is", at_least(0))
    max_seconds: float | None = setting(None, "the command's time limit", POSITIVE, INCIDENTAL)
    stop_return: float | None = setting(None, "the return at which the run ends")


@dataclass
class EvalConfig:
    every: int = setting(10_000, "the steps between evaluations", at_least(0), INCIDENTAL)
    episodes: int = setting(10, "an evaluation's episodes", at_least(0), INCIDENTAL)
    max_steps: int = setting(10_000, "where an evaluation's episode is cut", at_least(1), SCORES)
    env_kwargs: dict[str, Any] = setting({}, "the evaluation env's own arguments", SCORES)
    video: bool = setting(False, "whether evaluations are filmed", INCIDENTAL)
    background: bool | Auto = setting("auto", "whether learning goes on meanwhile", INCIDENTAL)


@dataclass
class CheckpointConfig:
    every: int = setting(50_000, "the steps between checkpoints", at_least(0), INCIDENTAL)
    keep: int = setting(2, "how many checkpoints stay", at_least(1), INCIDENTAL)
    replay: bool = setting(True, "whether checkpoints hold the replay", INCIDENTAL)


@dataclass
class LogConfig:
    every: int = setting(1000, "the steps between records", at_least(1), INCIDENTAL)
    info_keys: list[str] = setting([], "the env's numbers to log", INCIDENTAL)
    success_key: str | None = setting(None, "the info key of success", INCIDENTAL)
    success: Literal["last", "any"] = setting("last", "which steps count as success", INCIDENTAL)
    trackers: list[Literal["wandb", "mlflow"]] = setting([], "who else gets records", INCIDENTAL)
    trace: bool = setting(False, "whether a timeline is written", INCIDENTAL)


@dataclass
class Config:
    seed: int = setting(0, "the seed of everything random", at_least(0), FIXED, INCIDENTAL)
    device: str = setting("auto", "the learner's device", INCIDENTAL)
    precision: Literal["auto", "fp32", "bf16"] = setting(
        "auto", "the hidden products' precision", INCIDENTAL
    )
    compile: bool | Auto = setting("auto", "whether the update is compiled", INCIDENTAL)
    threads: int | Auto = setting("auto", "the learner's CPU threads", between(1, 1024), INCIDENTAL)
    run_dir: str | None = setting(None, "the run's folder", PATH, INCIDENTAL)
    resume: bool = setting(False, "whether a stored run goes on", INCIDENTAL)
    init_from: str | None = setting(None, "the run whose networks to start from", PATH)
    init_parts: Literal["all", "actor"] = setting("all", "what init_from takes")
    env: EnvConfig = field(default_factory=EnvConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    demos: DemosConfig = field(default_factory=DemosConfig)
    collectors: CollectorsConfig = field(default_factory=CollectorsConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    log: LogConfig = field(default_factory=LogConfig)


def _settings(kind: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for member in fields(kind):
        if is_dataclass(member.type):
            yield from _settings(member.type, f"{member.name}.")
        else:
            yield prefix + member.name, member


SETTINGS = dict(_settings(Config))
SECTIONS = [member.name for member in fields(Config) if is_dataclass(member.type)]
FREE_FORM = tuple(key for key, declared in SETTINGS.items() if get_origin(declared.type) is dict)


def keys_with(*roles: enum.Enum) -> list[str]:
    return [key for key, declared in SETTINGS.items() if has_role(declared, *roles)]


def learner_settings(config: Config, bf16: bool = False) -> Settings:
    values: dict[str, Any] = {}
    for declared in _LEARNER_FIELDS:
        value = getattr(config.algo, declared.name)
        if declared.metadata["has_auto"] and value == "auto":
            value = None
        values[declared.name] = tuple(value) if isinstance(value, list) else value
    values["gamma"] = decision_discount(config)
    return Settings(**values, bf16=bf16, seed=config.seed)


def decision_discount(config: Config) -> float:
    """`algo.gamma` is that of one action, and a decision may be several."""
    return float(config.algo.gamma**config.env.action_chunk)


def run_length(config: Config) -> int:
    """In the steps of its records, which count offline updates and then env steps."""
    return config.train.offline_updates + config.train.total_steps


def map_paths(config: Config, change: Callable[[str], str]) -> None:
    for key in keys_with(PATH):
        if isinstance(paths := value_of(config, key), list):
            assign(config, key, list(map(change, paths)))
        elif paths and not (key == "env.base_policy" and CLASS_NAME.fullmatch(paths)):
            assign(config, key, change(paths))


def value_of(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(getattr(config, section) if section else config, name)


def assign(config: Config, key: str, value: Any) -> None:
    section, _, name = key.rpartition(".")
    setattr(getattr(config, section) if section else config, name, value)
