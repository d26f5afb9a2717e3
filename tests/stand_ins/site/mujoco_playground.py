"""One env as pure functions, with sizes and no spaces, a float `done`, and no limit or reset."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.stand_ins.counting import FALL, LIMIT


class State(NamedTuple):
    obs: dict
    reward: float
    done: float
    metrics: dict


class Config(SimpleNamespace):
    def lock(self):
        return self

    def update_from_flattened_dict(self, values):
        for key in values.keys() - vars(self).keys():
            raise KeyError(key)
        vars(self).update(values)


class Task:
    observation_size = {"state": (3,), "privileged_state": (4,)}  # noqa: RUF012
    action_size, dt = 2, 0.02

    def reset(self, key):
        """It cannot know which env it is, so it draws whether this episode will end in a fall."""
        return self._state(0, *np.random.default_rng(key).random(2, np.float32) // [0.5, 2**-24])

    def step(self, state, action):
        t, odd, start = state.obs["state"]
        return self._state(t + 1, odd, start)

    @staticmethod
    def _state(t, odd, start):
        privileged = np.float32([t, odd, start, 42])
        obs = {"state": privileged[:3], "privileged_state": privileged}
        return State(obs, np.float32(t), float(t == FALL and odd), {"reward/alive": 2.0})


registry = SimpleNamespace(
    ALL_ENVS=("Counting",),
    get_default_config=lambda name: Config(
        episode_length=LIMIT, action_repeat=1, impl="warp", naconmax=24 * 1024
    ),
    load=lambda name, config, overrides: {"jax": Task}[config.impl](),
)
