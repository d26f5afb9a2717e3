"""What a run asks of its collectors, wherever they run, and the messages between the two."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from collectors.collector import ActingPolicy, CollectorOptions, Report
from collectors.envs.adapter import Envs
from collectors.envs.robot import Facts
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan, Played
from collectors.sample import EnvSample
from offpolicy.collection.env_states import EnvStates
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.pacer import Pacer
from offpolicy.replay.buffer import ReplayBuffer
from offpolicy.shared.fence import Fence
from offpolicy.shared.weights import WeightsBoard
from offpolicy.tracing import Slice

WAIT_SECONDS = 0.1


@dataclass(frozen=True)
class CollectorSetup:
    """All that a collector needs of the run. Each part pickles to a handle or a small copy."""

    buffer: ReplayBuffer
    fence: Fence
    pacer: Pacer
    board: WeightsBoard
    policy: ActingPolicy
    options: CollectorOptions
    trace: bool
    patient_resets: bool


class Start(NamedTuple):
    setup: CollectorSetup
    number: int
    seed: int
    env_states: Sequence[str]  # the last that were reported, in this run or before a resume


class Wake(NamedTuple):
    """Look at the pacer again."""


class Evaluate(NamedTuple):
    weights: np.ndarray
    plan: EvaluationPlan


class EnvInfo(NamedTuple):
    """A collector's first message, once its envs are built."""

    spaces: Spaces
    num_envs: int
    wrapper_names: tuple[str, ...]
    device: str  # of their tensors
    time_limit: int | None
    warnings: list[str]
    sample: EnvSample
    finishes_episodes: bool  # it is never left waiting inside one, as a robot must not be
    patient_resets: bool  # they may wait for an operator
    robot: Facts
    own_spaces: Spaces  # before any stage
    marks: dict[str, str]  # of the stages that change those
    memory_left: int | None  # once all the run's envs are built, if they were measured


class CollectorReport(NamedTuple):
    report: Report
    slices: list[Slice]


class EvaluationResult(NamedTuple):
    played: Played
    clip: bytes = b""  # a GIF


# Makes a GIF of a request's first episode. It asks the function whether to give up.
Film: TypeAlias = Callable[[Evaluate, Callable[[], bool]], bytes]


class StartPlaying(NamedTuple):
    policy: ActingPolicy
    film: Film | None


class Alive(NamedTuple):
    """An evaluation's process is still playing."""


ToCollector: TypeAlias = Start | StartPlaying | Wake | Evaluate
FromCollector: TypeAlias = EnvInfo | CollectorReport | EvaluationResult | Alive | CollectorFailure
ReportHandler: TypeAlias = Callable[[int, CollectorReport], None]


class Player(Protocol):
    """Whatever has envs to evaluate on. A single one of a collector's first ends its episode."""

    def submit_evaluation(self, request: Evaluate) -> None: ...

    def poll_evaluation(self, wait: bool) -> EvaluationResult | None:
        """The result, or None: at once, or with `wait` after a short time."""


class Collection(Player, Protocol):
    local_envs: Envs | None  # the collector's, if it runs in this process

    def describe(self) -> EnvInfo | None:
        """The envs' spaces, or None if the run was stopped before they were built."""

    def start(self, setup: CollectorSetup, on_report: ReportHandler, states: EnvStates) -> None: ...

    def poll(self) -> None:
        """Pass on reports, and deal with a collector that has failed."""

    def wait(self) -> None:
        """Return when there may be new rows, or after a short time."""

    def wake(self) -> None:
        """The pacer allows more steps."""

    def close(self, patient: bool = True) -> None: ...
