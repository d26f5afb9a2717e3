"""All that a run must remember. Each part saves and restores itself, and this composes them."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from learners.acting.policy import packed_weights
from learners.interface import Learner
from offpolicy.collection.interface import EnvInfo
from offpolicy.config.schema import Config
from offpolicy.evaluation.evaluator import PolicySnapshot
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.format import policy_content
from offpolicy.training.stores.stores import Stores


class Stateful(Protocol):
    """A part's keys are its own within the checkpoint's `run`, and it is given all of those."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class RunState:
    config: Config
    info: EnvInfo
    learner: Learner
    stores: Stores
    checkpoints: Checkpoints
    parts: list[Stateful]
    pending: PolicySnapshot | None = field(default=None, init=False)  # it is being evaluated
    earned: PolicySnapshot | None = field(default=None, init=False)  # its return ended the run

    def snapshot(self, step: int) -> PolicySnapshot:
        weights = packed_weights(self.learner.policy()).cpu().numpy()
        return PolicySnapshot(step, weights, self._policy_content())

    def save(self) -> None:
        """Begin a checkpoint of this moment. The run goes on while it is written."""
        self.checkpoints.report_failure(wait=True)
        content = self._policy_content() | {"learner": self.learner.state_dict()}
        if self.earned is not None:  # the learner has moved on since
            content["policy"] = self.earned.content["policy"]
        with self.stores.replay.ring.lock:  # one hold, so that the counters are those of the rows
            for store in self.stores:
                store.catch_up()
            run = {key: value for part in self.parts for key, value in part.state_dict().items()}
            rows = {store.file: store.copy() for store in self.stores if store.file}
        if (pending := self.pending) is not None:
            run["pending"] = pending._asdict() | {"weights": torch.from_numpy(pending.weights)}
        self.checkpoints.save(content | {"run": run}, rows)

    def load_state_dict(self, run: dict[str, Any]) -> None:
        """The learner and the rows are restored when they are made."""
        for part in self.parts:
            part.load_state_dict(run)
        if pending := run.get("pending"):
            self.pending = PolicySnapshot(**pending | {"weights": pending["weights"].numpy()})

    def _policy_content(self) -> dict[str, Any]:
        info = self.info
        env = {"robot": info.robot, "stages": info.marks, "env_spaces": info.own_spaces.to_plain()}
        return policy_content(self.config, self.learner, info.spaces, env)
