"""How collectors scale their exploration noise as a run goes on."""

from dataclasses import dataclass

from learners.schedules import Decay
from offpolicy.config.schema import AlgoConfig


@dataclass(frozen=True)
class NoiseSchedule:
    decay: Decay
    total_steps: int

    @classmethod
    def of(cls, algo: AlgoConfig, total_steps: int, adds_noise: bool) -> "NoiseSchedule | None":
        """`adds_noise` says that the policy scales its noise by `algo.exploration_noise`."""
        if algo.noise_schedule == "constant":
            return None
        first = algo.exploration_noise if adds_noise else 1.0
        return cls(Decay(algo.noise_schedule, first, algo.final_noise), total_steps)

    def __call__(self, step: int) -> float:
        """The factor on the noise that the policy is given."""
        return self.decay.at(step / self.total_steps) / self.decay.first
