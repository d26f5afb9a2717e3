"""The steps by which a run keeps its records: first its offline updates, and then its env steps."""

from offpolicy.collection.pacer import Pacer
from offpolicy.config.schema import TrainConfig


class Clock:
    def __init__(self, train: TrainConfig, pacer: Pacer) -> None:
        self._pacer, self.offline = pacer, train.offline_updates
        self.length = self.offline + train.total_steps

    @property
    def idle_warning(self) -> str | None:
        if not self._pacer.ends_in_warm_up:
            return None
        total, kind = self._pacer.total_steps, "online update" if self.offline else "update"
        return f"the run ends at step {total:,}, inside its warm-up, so it will make no {kind}"

    @property
    def available(self) -> int:
        """The last step for which there is data."""
        return self.offline + self._pacer.env_steps

    @property
    def env_steps_left(self) -> int:
        return max(self._pacer.total_steps - self._pacer.env_steps, 0)

    def updates_due(self, step: int) -> int:
        return step if step < self.offline else self._pacer.updates_due(step - self.offline)

    def caught_up(self, updates: int) -> int:
        """The last step that has both its data and its updates."""
        if updates < self.offline:
            return updates
        return min(self.available, self.offline + self._pacer.steps_covered(updates))

    def env_steps_at(self, step: int) -> int:
        return max(step - self.offline, 0)

    def values(self, step: int) -> dict[str, float]:
        """For a record whose step is not that of the envs."""
        return {"time/env_steps": self.env_steps_at(step)} if self.offline else {}
