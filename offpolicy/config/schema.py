"""Every setting, with its type, default and range. docs/config.md says what each does.

The dataclasses are an OmegaConf structured config: `OmegaConf.structured(Config)` accepts them.
"""

from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any, Literal

Auto = Literal["auto"]


def _ruled(default: Any, rule: Callable[[float], bool], wanted: str) -> Any:
    metadata = {"rule": rule, "wanted": wanted}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def at_least(low: float, default: Any) -> Any:
    return _ruled(default, lambda value: value >= low, f"at least {low}")


def positive(default: Any) -> Any:
    return _ruled(default, lambda value: value > 0, "above 0")


def share(default: Any) -> Any:
    return _ruled(default, lambda value: 0 <= value <= 1, "between 0 and 1")


def positive_share(default: Any) -> Any:
    return _ruled(default, lambda value: 0 < value <= 1, "above 0 and at most 1")


@dataclass
class EnvConfig:
    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    num_envs: int = at_least(1, default=1)
    vectorization: Literal["sync", "shmem", "native"] = "sync"
    workers: int | None = at_least(1, default=None)
    autoreset: Literal["next_step", "same_step", "disabled"] | None = None
    single_instance: bool = False
    max_episode_steps: int | None = at_least(1, default=None)
    action_low: float | list[float] | None = None
    action_high: float | list[float] | None = None
    actor_keys: list[str] | None = None
    critic_keys: list[str] | None = None


@dataclass
class AlgoConfig:
    name: str = "sac"
    gamma: float = share(0.99)
    tau: float = positive_share(0.005)
    lr: float = positive(3e-4)
    actor_lr: float | None = positive(None)
    batch_size: int = at_least(1, default=256)
    hidden: list[int] = at_least(1, default=[256, 256])
    actor_hidden: list[int] | None = at_least(1, default=None)
    n_step: int = at_least(1, default=1)
    normalize_obs: bool = False
    damp_sparse_obs: bool = False
    normalize_rewards: bool = False
    critic_activation: Literal["relu", "silu"] = "relu"
    layer_norm: bool = False
    pessimism: float = share(1.0)
    atoms: int | None = at_least(2, default=None)
    value_limit: float = positive(25.0)
    policy_delay: int | Auto = at_least(1, default="auto")
    alpha: float | Auto = at_least(0, default="auto")
    initial_alpha: float = positive(1.0)
    target_entropy: float | Auto = "auto"
    target_entropy_scale: float = 1.0
    exploration_noise: float = at_least(0, default=0.1)
    target_noise: float = at_least(0, default=0.2)
    target_noise_clip: float = at_least(0, default=0.5)
    noise_hold: float = at_least(1, default=1.0)
    image_shift: int = at_least(0, default=4)
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class ReplayConfig:
    capacity: int = at_least(1, default=1_000_000)
    sampler: Literal["uniform", "prioritized"] = "uniform"
    priority_exponent: float = positive_share(0.6)
    priority_beta: float = share(0.4)
    hindsight: float = share(0.0)
    path: str | None = None
    prefill: str | None = None
    transfer: Literal["auto", "host", "pinned", "resident"] = "auto"


@dataclass
class CollectorsConfig:
    count: int = at_least(0, default=1)
    backend: Literal["process", "ray"] = "process"
    address: str | None = None
    cpus: float = at_least(0, default=1.0)
    max_lead: int | Auto | None = at_least(0, default="auto")
    restarts: int = at_least(0, default=0)
    timeout: float | None = positive(300.0)


@dataclass
class TrainConfig:
    total_steps: int = at_least(1, default=1_000_000)
    learning_starts: int = at_least(0, default=1000)
    updates_per_step: float = positive(1.0)
    max_seconds: float | None = positive(None)
    stop_return: float | None = None


@dataclass
class EvalConfig:
    every: int = at_least(0, default=10_000)
    episodes: int = at_least(0, default=10)
    max_steps: int = at_least(1, default=10_000)
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    video: bool = False


@dataclass
class CheckpointConfig:
    every: int = at_least(0, default=50_000)
    keep: int = at_least(1, default=2)
    replay: bool = True


@dataclass
class LogConfig:
    every: int = at_least(1, default=1000)
    info_keys: list[str] = field(default_factory=list)
    trace: bool = False


@dataclass
class Config:
    seed: int = at_least(0, default=0)
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | Auto = "auto"
    threads: int | Auto = at_least(1, default="auto")
    run_dir: str | None = None
    resume: bool = False
    init_from: str | None = None
    env: EnvConfig = field(default_factory=EnvConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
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
FREE_FORM = ("env.kwargs", "algo.kwargs", "eval.env_kwargs")
PATHS = ("run_dir", "init_from", "replay.path", "replay.prefill")


def value_of(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(getattr(config, section) if section else config, name)


def assign(config: Config, key: str, value: Any) -> None:
    section, _, name = key.rpartition(".")
    setattr(getattr(config, section) if section else config, name, value)
