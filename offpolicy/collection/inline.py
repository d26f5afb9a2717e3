"""`collectors.count=0`: the collector in the learner's own process."""

from collections.abc import Callable

from collectors.envs.adapter import Episode
from collectors.evaluation import EvaluationPlan
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import NewsHandler
from offpolicy.collection.seeds import COLLECTOR_SEED, seed_for
from offpolicy.collection.worker import CollectorSetup, EnvInfo, Worker


class InlineCollection:
    """Collects whenever the learner would wait."""

    def __init__(self, job: EnvSetup, seed: int, should_stop: Callable[[], bool]) -> None:
        self._seed, self._should_stop = seed, should_stop
        self._closed = False
        with attribute_errors_to("collector 0"):
            self._envs = job.build()

    def describe(self) -> EnvInfo:
        return EnvInfo(self._envs.spaces, self._envs.count)

    def start(self, assignment: CollectorSetup, on_news: NewsHandler) -> None:
        seed = seed_for(self._seed, COLLECTOR_SEED, 0, assignment.pacer.env_steps)
        self._worker = Worker(self._envs, assignment, 0, seed)
        self._on_news = on_news

    def wait(self) -> None:
        collector = self._worker.collector
        with attribute_errors_to("collector 0"):
            while collector.collect(self._should_stop) and not (
                collector.may_wait or self._should_stop()
            ):
                pass
        self._on_news(0, self._worker.take_news())

    def poll(self) -> None:
        """`wait` has passed on all news."""

    def wake(self) -> None:
        """Nothing sleeps."""

    def evaluate(self, plan: EvaluationPlan) -> list[Episode]:
        with attribute_errors_to("evaluation"):
            return self._worker.evaluate(plan, self._should_stop)

    def close(self, patient: bool = True) -> None:
        if not self._closed:
            self._closed = True
            self._envs.close()
