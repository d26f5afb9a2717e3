"""`collectors.count=0`: the collector in the learner's own process."""

from collections.abc import Callable
from functools import cached_property

from collectors.envs.adapter import Envs
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.env_states import EnvStates
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import (
    CollectorSetup,
    EnvInfo,
    Evaluate,
    EvaluationResult,
    ReportHandler,
    Start,
)
from offpolicy.collection.seeds import COLLECTOR_SEED, seed_for
from offpolicy.collection.worker import CollectorWorker


class InlineCollection:
    """Collects whenever the learner would wait."""

    def __init__(self, env_setup: EnvSetup, seed: int, should_stop: Callable[[], bool]) -> None:
        self._seed, self._should_stop = seed, should_stop
        self._env_setup = env_setup.for_collector(0)
        with attribute_errors_to("collector 0"):
            self._envs = self._env_setup.build()
        self.local_envs: Envs | None = self._envs

    def describe(self) -> EnvInfo:
        return self._info

    @cached_property
    def _info(self) -> EnvInfo:
        with attribute_errors_to("collector 0"):
            return self._env_setup.describe(self._envs)

    def start(self, setup: CollectorSetup, on_report: ReportHandler, states: EnvStates) -> None:
        seed = seed_for(self._seed, COLLECTOR_SEED, 0, setup.pacer.env_steps)
        with attribute_errors_to("collector 0"):
            self._worker = CollectorWorker(self._envs, Start(setup, 0, seed, states.of(0)))
        self._on_report, self._pacer = on_report, setup.pacer

    def wait(self) -> None:
        worker = self._worker
        with attribute_errors_to("collector 0"):
            while worker.collect(self._should_stop) and not (
                worker.may_wait or self._should_stop()
            ):
                pass
            report = worker.take_report(last=self._pacer.collection_over or self._should_stop())
        self._on_report(0, report)

    def poll(self) -> None:
        """`wait` has passed on all reports."""

    def wake(self) -> None:
        """Nothing sleeps."""

    def submit_evaluation(self, request: Evaluate) -> None:
        self._worker.begin_evaluation(request)

    def poll_evaluation(self, wait: bool) -> EvaluationResult | None:
        with attribute_errors_to("evaluation"):
            return self._worker.advance_evaluation()

    def close(self, patient: bool = True) -> None:
        self._envs.close()
