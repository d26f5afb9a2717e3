"""One budget of cores for the learner and everything else.

A learner thread that shares its core stalls all the others, so one too many is far worse than one
too few. The learner takes the cores that it measures to be free: a collector that mostly sleeps is
not charged one, while a busy collector, the compiler or another run is.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from typing import Literal

import psutil
import torch

from collectors.support.machine import allowed_cpus, usable_cores

FLOPS_PER_THREAD = 5e7  # with less of an update than this, a thread costs more than it saves
MAX_THREADS = 16
MEASURE_SECONDS = 1.0
TOLERATED_LOAD = 0.35  # of one core


def free_threads(cores: int, cpus: int, own_load: float, foreign_load: float) -> int:
    """Our other processes count against the quota, `cores`; all others only against the CPUs."""
    free = min(cores - own_load, cpus - own_load - foreign_load)
    return max(1, math.floor(free + TOLERATED_LOAD))


@contextlib.contextmanager
def leaving_a_core() -> Iterator[None]:
    """For a collector that steps by the clock. It mostly sleeps, but needs a core when it wakes.

    What the learner starts from now on, such as the compiler and checkpoints, keeps off it too.
    """
    with contextlib.ExitStack() as stack:
        if len(cpus := allowed_cpus()) > 1 and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cpus[:-1])
            stack.callback(os.sched_setaffinity, 0, cpus)
        yield


class ThreadBudget:
    def __init__(
        self,
        threads: int | Literal["auto"],
        is_inline: bool,
        flops: float,
        spares_a_core: bool = False,
    ) -> None:
        self._cores, self._cpus = max(usable_cores() - spares_a_core, 1), allowed_cpus()
        useful = min(max(int(flops / FLOPS_PER_THREAD), 1), MAX_THREADS)
        if flops >= FLOPS_PER_THREAD and self._cores > 2 and not is_inline:
            useful = max(useful, 2)  # a third faster, but only on a core that no collector wakes on
        if (variable := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            useful = min(useful, max(int(variable), 1))
        self.max_threads = min(useful, self._cores) if threads == "auto" else threads
        # An inline run must repeat bit for bit, and sums depend on the number of threads.
        self._adapts = self.max_threads > 1 and threads == "auto" and not is_inline
        self._before = self._measure() if self._adapts else (0.0, 0.0, 0.0, 0.0)
        torch.set_num_threads(self.max_threads)

    def adjust(self) -> None:
        if self._adapts and time.monotonic() - self._before[0] >= MEASURE_SECONDS:
            before, self._before = self._before, self._measure()
            seconds, total, learner, children = (
                max(new - old, 0.0) for new, old in zip(self._before, before, strict=True)
            )
            foreign = max(total - learner - children, 0.0)
            free = free_threads(self._cores, len(self._cpus), children / seconds, foreign / seconds)
            if min(free, self.max_threads) != torch.get_num_threads():
                torch.set_num_threads(min(free, self.max_threads))

    def _measure(self) -> tuple[float, ...]:
        """The clock, and the CPU seconds used so far: on our CPUs, by us, and by our children."""
        per_cpu = psutil.cpu_times(percpu=True)
        ours = [per_cpu[cpu] for cpu in self._cpus if cpu < len(per_cpu)]
        total = sum(times.user + times.nice + times.system for times in ours)
        children = 0.0
        if self._cores < len(self._cpus):  # only a quota makes them differ from strangers
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    children += sum(child.cpu_times()[:4])
        return time.monotonic(), total, time.process_time(), children
