"""How far a run has got, for an env with a curriculum."""

from typing import NamedTuple


class Progress(NamedTuple):
    share: float  # of the run's steps
    steps_per_env: int  # which simulators count themselves


class RunLength(NamedTuple):
    total_steps: int
    envs: int  # of all collectors

    def at(self, step: int) -> Progress:
        return Progress(min(step / max(self.total_steps, 1), 1.0), step // self.envs)
