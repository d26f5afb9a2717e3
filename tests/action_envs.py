"""Envs whose actions have parts, and whose best actions are known."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

SPACES = {
    "several": MultiDiscrete([[3, 1], [2, 5]], start=[[1, 0], [-1, 2]]),
    "binary": MultiBinary(3),
    "arm": Dict(grip=Discrete(3, start=-1), move=Box(-2, 4, (2,))),
    "nested": Tuple([Box(0, 1, ()), Dict(b=MultiBinary(2), a=Box(0, 9, (1, 2), np.int32))]),
    "boxes": Dict(left=Box(-1, 1, (1,)), right=Box(0, 3, (2,), np.float64)),
}


class Strict(gym.Env):
    """It refuses any action that is not of its space. A person acts in every third step."""

    observation_space = Box(-1, 1, (2,))
    max_episode_steps = 6

    def __init__(self, kind):
        self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        self.steps += 1
        info = {} if self.steps % 3 else {"person": self.action_space.sample()}
        return (
            self.np_random.uniform(-1, 1, 2).astype(np.float32),
            0.0,
            False,
            self.steps == 6,
            info,
        )


def strict_batch(kind, num_envs):
    return gym.vector.SyncVectorEnv([lambda: Strict(kind)] * num_envs)


class Grasp(gym.Env):
    """One step, which needs a move within 0.1 of the target, and the right tool of three."""

    observation_space = Dict(target=Box(-1, 1, (1,)), tool=Discrete(3))
    action_space = Dict(move=Box(-1, 1, (1,)), tool=Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        target = self.np_random.uniform(-0.7, 0.7, 1).astype(np.float32)
        self.obs = {"target": target, "tool": int(self.np_random.integers(3))}
        return self.obs, {}

    def step(self, action):
        is_near = abs(action["move"][0] - self.obs["target"][0]) < 0.1
        return self.obs, float(is_near and action["tool"] == self.obs["tool"]), True, False, {}


class BoxGrasp(Grasp):
    """The same, where the tool is the second dimension of a Box."""

    action_space = Box(-1, 1, (2,))

    def step(self, action):
        return super().step({"move": action[:1], "tool": action[1] + 1})


class Lock(gym.Env):
    """Six dials of five values. It pays for each run of right ones from the first on."""

    observation_space = MultiDiscrete([5] * 6)
    action_space = MultiDiscrete([5] * 6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code = self.np_random.integers(5, size=6)
        return self.code, {}

    def step(self, action):
        right = np.cumprod(action == self.code)
        return self.code, right.mean(), True, False, {"is_success": right[-1]}
