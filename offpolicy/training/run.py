"""The run loop."""

import math
import time
from dataclasses import dataclass

from offpolicy.config.schema import Config
from offpolicy.shared.pacer import Pacer, Schedule
from offpolicy.training.collection import Collection
from offpolicy.training.cores import CoreBudget
from offpolicy.training.milestones import Milestones
from offpolicy.training.monitor import Monitor
from offpolicy.training.signals import StopRequest
from offpolicy.training.updater import Updater


@dataclass
class Run:
    config: Config
    stop: StopRequest
    collection: Collection
    updater: Updater
    pacer: Pacer
    schedule: Schedule
    lead: int | None
    monitor: Monitor
    milestones: Milestones
    cores: CoreBudget

    def loop(self) -> bool:
        """Update, wait and keep records. True once all steps and their updates are done."""
        pacer, schedule, learner = self.pacer, self.schedule, self.updater.learner
        self._let_collectors_on()
        while not self.stop():
            self.collection.poll()
            self.cores.adjust()
            over, env_steps = pacer.collection_over, pacer.env_steps
            caught_up = min(env_steps, schedule.steps_covered(learner.updates))
            self.milestones.progress.advance(caught_up)
            milestone = self.milestones.next_step or math.inf
            owed = schedule.updates_due(int(min(env_steps, milestone))) - learner.updates
            if owed > 0:
                self.updater.update(owed, caught_up / pacer.total_steps, self.stop)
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
        self.updater.readback.deliver()
        self.collection.wait()
        self.monitor.learner_waited += time.monotonic() - start

    def _let_collectors_on(self) -> None:
        updates = self.updater.learner.updates
        self.updater.publish(self.schedule.steps_covered(updates))
        if self.pacer.allow(self.schedule.step_limit(updates, self.lead, self.pacer.total_steps)):
            self.collection.wake()
