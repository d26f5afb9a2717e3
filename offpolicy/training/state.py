"""All that a run must remember, and how it goes into a checkpoint and comes out again."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from collectors.envs.spaces import Spaces
from learners.interface import Learner
from offpolicy.collection.pacer import Pacer, Schedule
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.replay import files
from offpolicy.shared.weights import WeightsBoard
from offpolicy.storage import format as stored
from offpolicy.storage.checkpoints import Checkpoints, not_saved
from offpolicy.storage.run_folder import Summary
from offpolicy.training.batch_source import BatchSource
from offpolicy.training.start import Replay
from offpolicy.training.stop import StopRequest
from offpolicy.training.updater import Updater


@dataclass
class RunState:
    config: Config
    run_dir: Path
    spaces: Spaces
    stop: StopRequest
    updater: Updater
    learner: Learner
    source: BatchSource
    board: WeightsBoard
    replay: Replay
    pacer: Pacer
    schedule: Schedule
    monitor: MetricsTracker
    checkpoints: Checkpoints
    step: int = 0  # of the last record
    earlier_seconds: float = 0.0
    eval_return: float | None = None

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + self.stop.seconds

    def summary(self) -> Summary:
        return Summary(
            self.run_dir,
            env_steps=self.pacer.env_steps,
            updates=self.updater.updates,
            episodes=self.monitor.episodes,
            seconds=round(self.seconds, 3),
            eval_return=self.eval_return,
        )

    def note_evaluation(self, eval_return: float) -> None:
        self.eval_return = eval_return
        try:
            self.checkpoints.offer_best(eval_return, lambda: self._encode(eval_return=eval_return))
        except OSError as error:
            warn(f"the best policy was not saved: {error}")

    def save(self) -> None:
        self.updater.require_finite()
        try:
            self.checkpoints.wait()
        except OSError as error:
            warn(not_saved(error))
        ring, sampler = self.replay.ring, self.replay.sampler
        learner = self.learner.state_dict()
        with ring.lock:  # one hold, so that the counters are those of the rows
            state = self._encode(learner=learner, run=self._counters())

            def write_replay(file: IO[bytes]) -> None:
                files.write(file, ring, sampler)

            writers: dict[str, Any] = {stored.STATE: lambda file: file.write(state)}
            if self.config.checkpoint.replay:
                writers[stored.REPLAY] = write_replay
            self.checkpoints.save(self.pacer.env_steps, writers)

    def restore(self, counters: dict[str, Any], with_replay: bool) -> None:
        """The learner, the rows, `env_steps` and the schedule are restored when they are made."""
        self.step, self.earlier_seconds = counters["step"], counters["seconds"]
        self.eval_return = counters["eval_return"]
        self.monitor.restore(counters["monitor"])
        self.source.load_state_dict(counters)

    def _counters(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "env_steps": self.pacer.env_steps,
            "seconds": self.seconds,
            "eval_return": self.eval_return,
            "schedule": asdict(self.schedule),
            "monitor": self.monitor.state(),
            **self.source.state_dict(),
        }

    def _encode(self, **more: Any) -> bytes:
        return stored.encode(self.config.algo.name, self.learner, self.spaces, **more)
