"""The random numbers behind exploring actions."""

import numpy as np

from collectors.envs.spaces import Spaces


def draw_noise(generator: np.random.Generator, spaces: Spaces, count: int) -> np.ndarray:
    """Standard normal, or for discrete actions Gumbel."""
    if spaces.discrete:
        return generator.gumbel(size=(count, spaces.action_dim)).astype(np.float32)
    return generator.standard_normal((count, spaces.action_dim), np.float32)


class Exploration:
    """Each env keeps a draw for `hold` steps on average, which correlates its noise in time.

    Holding leaves the distribution of each single step as it was.
    """

    def __init__(self, spaces: Spaces, num_envs: int, hold: float, seed: int) -> None:
        self._spaces = spaces
        self._shape = (num_envs, spaces.action_dim)
        self._hold = hold
        self._held: dict[str, np.ndarray] = {}
        self.factor = 1.0
        self.generator = np.random.default_rng(seed)

    def random_actions(self) -> np.ndarray:
        if self._spaces.discrete:
            return self.noise().argmax(-1)
        return self._holding("actions", self.generator.random(self._shape, np.float32) * 2 - 1)

    def noise(self) -> np.ndarray:
        noise = self._holding("noise", draw_noise(self.generator, self._spaces, self._shape[0]))
        return noise if self.factor == 1 else noise * self.factor

    def _holding(self, kind: str, fresh: np.ndarray) -> np.ndarray:
        if self._hold > 1:
            renewed = self.generator.random((len(fresh), 1)) < 1 / self._hold
            fresh = self._held[kind] = np.where(renewed, fresh, self._held.get(kind, fresh))
        return fresh
