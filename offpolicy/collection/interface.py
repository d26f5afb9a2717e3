"""What a run asks of its collectors, wherever they run, and the messages between the two."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from collectors.collector import ActingPolicy, CollectorOptions, Report
from collectors.envs.adapter import Envs
from collectors.envs.episodes import Episode
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan
from collectors.sample import EnvSample
from offpolicy.collection.failures import CollectorFailure
from offpolicy.collection.pacer import Pacer
from offpolicy.replay.buffer import ReplayBuffer
from offpolicy.shared.fence import Fence
from offpolicy.shared.weights import WeightsBoard
from offpolicy.tracing import Slice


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
    patient_resets: bool  # they may wait for an operator


class Start(NamedTuple):
    setup: CollectorSetup
    number: int
    seed: int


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


class CollectorReport(NamedTuple):
    report: Report
    slices: list[Slice]


class EvaluationResult(NamedTuple):
    episodes: list[Episode]
    clip: bytes = b""


class Alive(NamedTuple):
    """An evaluation's process is still playing."""


ToCollector: TypeAlias = Start | Wake | Evaluate
FromCollector: TypeAlias = EnvInfo | CollectorReport | EvaluationResult | Alive | CollectorFailure
ReportHandler: TypeAlias = Callable[[int, CollectorReport], None]


class Collection(Protocol):
    local_envs: Envs | None  # the collector's, if it runs in this process

    def describe(self) -> EnvInfo | None:
        """The envs' spaces, or None if the run was stopped before they were built."""

    def start(self, setup: CollectorSetup, on_report: ReportHandler) -> None: ...

    def poll(self) -> None:
        """Pass on reports, and deal with a collector that has failed."""

    def wait(self) -> None:
        """Return when there may be new rows, or after a short time."""

    def wake(self) -> None:
        """The pacer allows more steps."""

    def submit_evaluation(self, request: Evaluate) -> None:
        """Play on the first collector's envs. A single one first finishes its episode."""

    def poll_evaluation(self) -> list[Episode] | None:
        """The episodes, or None after a short time."""

    def close(self, patient: bool = True) -> None: ...
