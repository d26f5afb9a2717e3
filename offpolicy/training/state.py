"""All that a run must remember. Each part saves and restores itself, and this composes them."""

from dataclasses import dataclass
from typing import Any, Protocol

from collectors.envs.spaces import Spaces
from learners.acting.policy import packed_weights
from learners.interface import Learner
from offpolicy.config.schema import Config
from offpolicy.evaluation.evaluator import PolicySnapshot
from offpolicy.shared.fence import Fence
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.format import policy_content
from offpolicy.storage.replay_copy import ReplayCopy
from offpolicy.training.restore import Replay


class Stateful(Protocol):
    """A part's keys are its own within the checkpoint's `run`, and it is given all of those."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class RunState:
    config: Config
    spaces: Spaces
    learner: Learner
    replay: Replay
    fence: Fence
    checkpoints: Checkpoints
    parts: list[Stateful]

    def snapshot(self, step: int) -> PolicySnapshot:
        weights = packed_weights(self.learner.policy()).cpu().numpy()
        return PolicySnapshot(step, weights, self._policy_content())

    def save(self) -> None:
        """Begin a checkpoint of this moment. The run goes on while it is written."""
        self.checkpoints.report_failure(wait=True)
        content = self._policy_content() | {"learner": self.learner.state_dict()}
        ring, sampler = self.replay.ring, self.replay.sampler
        with ring.lock:  # one hold, so that the counters are those of the rows
            run = {key: value for part in self.parts for key, value in part.state_dict().items()}
            rows = ReplayCopy(ring, sampler, self.fence) if self.config.checkpoint.replay else None
        self.checkpoints.save(content | {"run": run}, rows)

    def load_state_dict(self, run: dict[str, Any]) -> None:
        """The learner and the rows are restored when they are made."""
        for part in self.parts:
            part.load_state_dict(run)

    def _policy_content(self) -> dict[str, Any]:
        return policy_content(self.config, self.learner, self.spaces)
