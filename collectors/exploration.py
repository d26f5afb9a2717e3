"""The random numbers behind exploring actions."""

import numpy as np

from collectors.envs.spaces import Spaces


class Exploration:
    """Each env keeps a draw for `hold` steps on average, which correlates its noise in time.

    Holding leaves the distribution of each single step as it was.
    """

    def __init__(self, spaces: Spaces, num_envs: int, hold: float, seed: int) -> None:
        self._spaces = spaces
        self._count = num_envs
        self._hold = hold
        self._held: dict[str, np.ndarray] = {}
        self.factor = 1.0
        self.generator = np.random.default_rng(seed)

    def random_actions(self) -> np.ndarray:
        return self._holding("actions", self._spaces.draw_uniformly(self.generator, self._count))

    def noise(self) -> np.ndarray:
        noise = self._holding("noise", self._spaces.draw_noise(self.generator, self._count))
        return noise if self.factor == 1 else noise * self.factor

    def _holding(self, kind: str, fresh: np.ndarray) -> np.ndarray:
        if self._hold > 1:
            renewed = self.generator.random((len(fresh), *[1] * (fresh.ndim - 1))) < 1 / self._hold
            fresh = self._held[kind] = np.where(renewed, fresh, self._held.get(kind, fresh))
        return fresh
