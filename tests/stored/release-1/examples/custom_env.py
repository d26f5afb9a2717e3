"""Trains on an env of your own, with Dict observations and a critic that sees more than the actor.

Arguments are passed on as overrides: python examples/custom_env.py train.total_steps=20000
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from offpolicy import load_policy, train


class WindyPuck(gym.Env):
    """Hold a puck at the origin. Only the simulator knows the wind; a robot would not."""

    action_space = spaces.Box(-1.0, 1.0, (2,))
    observation_space = spaces.Dict(
        position=spaces.Box(-np.inf, np.inf, (2,)), wind=spaces.Box(-0.3, 0.3, (2,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.wind = self.np_random.uniform(-0.3, 0.3, 2)
        return self.observe(), {}

    def step(self, action):
        self.position += 0.2 * (action + self.wind)
        distance = float(np.linalg.norm(self.position))
        return self.observe(), -distance, False, False, {"is_success": distance < 0.15}

    def observe(self):
        return {"position": np.float32(self.position), "wind": np.float32(self.wind)}


summary = train(
    {
        "env": {"actor_keys": ["position"], "critic_keys": ["position", "wind"]},
        "algo": {"hidden": [64, 64], "lr": 1e-3, "gamma": 0.9, "initial_alpha": 0.1},
        "train": {"total_steps": 3000},
    },
    *sys.argv[1:],
    make_env=lambda: gym.wrappers.TimeLimit(WindyPuck(), 30),
)
policy = load_policy(summary.run_dir)
print("action at (0.5, -0.5):", policy({"position": [0.5, -0.5]}))
print(f"return {summary.eval_return:.1f}")
