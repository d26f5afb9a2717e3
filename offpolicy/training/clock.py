"""The steps by which a run keeps its records: first its offline updates, and then its env steps."""

from offpolicy.collection.pacer import Pacer
from offpolicy.config.schema import Config, run_length


class Clock:
    def __init__(self, config: Config, pacer: Pacer) -> None:
        self._pacer, self.offline = pacer, config.train.offline_updates
        self.length = run_length(config)

    @property
    def available(self) -> int:
        """The last step for which there is data."""
        return self.offline + self._pacer.env_steps

    def updates_due(self, step: int) -> int:
        return step if step < self.offline else self._pacer.updates_due(step - self.offline)

    def caught_up(self, updates: int) -> int:
        """The last step that has both its data and its updates."""
        if updates < self.offline:
            return updates
        return min(self.available, self.offline + self._pacer.steps_covered(updates))

    def env_steps_at(self, step: int) -> int:
        return max(step - self.offline, 0)
