"""One collector on a batched simulator. Speeds are in rows, or env steps, a second."""

from functools import partial
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.jobs.envs import collect
from benchmarks.jobs.timing import microseconds

GROUPS, ACTIONS = {"policy": 96, "critic": 200}, 29
EPISODE_STEPS, CAPACITY = 1000, 409_600
ROW_FLOATS = 2 * sum(GROUPS.values()) + ACTIONS + 3


class FreeSimulator:
    """A humanoid's sizes, in tensors that cost nothing. Some of its envs end in every step."""

    single_action_space = gym.spaces.Box(-1, 1, (ACTIONS,))
    single_observation_space = gym.spaces.Dict(
        {name: gym.spaces.Box(-np.inf, np.inf, (size,)) for name, size in GROUPS.items()}
    )

    def __init__(self, num_envs: int) -> None:
        import torch

        self.num_envs, self.metadata = num_envs, {"autoreset_mode": "SameStep"}
        self._obs = {name: torch.randn(num_envs, size) for name, size in GROUPS.items()}
        self._rewards, self._never = torch.ones(num_envs), torch.zeros(num_envs, dtype=torch.bool)
        phases = torch.arange(num_envs) % EPISODE_STEPS
        self._time_outs = cycle([phases == step for step in range(EPISODE_STEPS)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        return self._obs, {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        info = {"final_obs": self._obs}
        return self._obs, self._rewards, self._never, next(self._time_outs), info

    def close(self) -> None:
        pass


def free(num_envs: int) -> dict[str, float]:
    env = {"vectorization": "native", "actor_keys": ["policy"], "critic_keys": ["critic"]}
    config = {"env": env, "algo": {"hidden": [16, 16]}, "replay": {"capacity": CAPACITY}}
    return collect(config, 6 * CAPACITY, partial(FreeSimulator, num_envs))


def bare_copy(num_envs: int) -> dict[str, float]:
    """Of a step's rows, ready packed, into a ring as large as the replay."""
    rows = np.ones((num_envs, ROW_FLOATS), np.float32)
    places = cycle(np.ones((CAPACITY // num_envs, *rows.shape), np.float32))
    return {"speed": num_envs * 1e6 / microseconds(lambda: np.copyto(next(places), rows), 2.0)}


def envpool(num_envs: int) -> dict[str, float]:
    env = {"library": "envpool", "id": "HalfCheetah-v5", "num_envs": num_envs}
    return collect({"env": env}, 192_000)


def bare_envpool(num_envs: int) -> dict[str, float]:
    import envpool

    pool = envpool.make_gymnasium("HalfCheetah-v5", num_envs=num_envs)
    pool.reset()
    actions = cycle(np.random.default_rng(0).uniform(-1, 1, (1000, num_envs, 6)).astype(np.float32))
    return {"speed": num_envs * 1e6 / microseconds(lambda: pool.step(next(actions)), 8.0)}
