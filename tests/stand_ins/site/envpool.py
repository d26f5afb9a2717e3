"""Takes count and seed loosely, ignores reset's seed, and resets in the step after an ending."""

import numpy as np
import torch

from tests.stand_ins.counting import BOUNDED, LIMIT, OBSERVED, Counting


def list_all_envs():
    return ["Counting-v1", "Alone-v1"]


def make_gymnasium(task_id, **kwargs):
    return Pool({"num_envs": 1, "seed": 42, "max_episode_steps": LIMIT} | kwargs, task_id)


class Pool:
    observation_space, action_space = OBSERVED, BOUNDED

    def __init__(self, config, task_id):
        self.config, count = config, 1 if task_id == "Alone-v1" else config["num_envs"]
        self.world = Counting(count, config["max_episode_steps"], config["seed"])

    def __len__(self):
        return self.world.count

    def reset(self, seed=None, options=None):
        self.world.reset()
        self.ended = torch.zeros(len(self), dtype=torch.bool)
        return self._results()[::4]

    def step(self, actions):
        world, before = self.world, self.ended
        self.ended = world.step(torch.from_numpy(actions)) & ~before
        world.reset(before)
        for values in (world.rewards, world.terminated, world.truncated):
            values[before] = 0
        return self._results()

    def close(self):
        self.world = None

    def _results(self):
        world, ids = self.world, np.arange(len(self))
        info = {"env_id": ids, "players": {"env_id": ids}, "speed": 2.0 * (world.t > 0).numpy()}
        values = (world.obs, world.rewards, world.terminated, world.truncated)
        return *(one.numpy().copy() for one in values), info
