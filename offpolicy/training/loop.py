"""The run loop."""

import math
import time
from dataclasses import dataclass

from offpolicy.collection.interface import Collection, Watch
from offpolicy.training.milestones import Milestones
from offpolicy.training.state import RunState
from offpolicy.training.threads import ThreadBudget


@dataclass
class Run:
    state: RunState
    collection: Collection
    milestones: Milestones
    cores: ThreadBudget
    watch: Watch
    lead: int | None

    def loop(self) -> bool:
        """Update, wait and keep records. True once all steps and their updates are done."""
        pacer, schedule, updater = self.state.pacer, self.state.schedule, self.state.updater
        self._let_collectors_on()
        while not self.state.stop():
            self.collection.poll()
            self.cores.adjust()
            over, env_steps = pacer.collection_over, pacer.env_steps
            caught_up = min(env_steps, schedule.steps_covered(updater.updates))
            self.milestones.progress.advance(caught_up)
            milestone = self.milestones.next_step or math.inf
            owed = schedule.updates_due(int(min(env_steps, milestone))) - updater.updates
            if owed > 0:
                updater.update(owed, caught_up / pacer.total_steps, self.collection.poll)
                self._let_collectors_on()
            elif milestone <= env_steps:
                self.milestones.reach()
            elif over:
                return True
            else:
                self.wait_for_rows()
        return False

    def wait_for_rows(self) -> None:
        start = time.monotonic()
        self.state.updater.flush()
        self.collection.wait()
        self.state.monitor.learner_waited += time.monotonic() - start

    def _let_collectors_on(self) -> None:
        pacer, schedule, updater = self.state.pacer, self.state.schedule, self.state.updater
        updater.publish(schedule.steps_covered(updater.updates))
        if pacer.allow(schedule.step_limit(updater.updates, self.lead, pacer.total_steps)):
            self.collection.wake()
