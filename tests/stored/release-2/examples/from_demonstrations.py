"""Records a scripted controller on a sparse task, trains from its ten episodes, and exports.

Arguments are passed on as overrides: python examples/from_demonstrations.py td3
"""

import subprocess
import sys

import gymnasium as gym
import numpy as np

from offpolicy import train

ENV = "MountainCarContinuous-v0"  # it pays only at the flag, which random actions hardly reach


def controller(obs: np.ndarray) -> np.ndarray:
    """Push along with the car's motion."""
    return np.float32([0.8 if obs[1] >= 0 else -0.8])


env, steps = gym.make(ENV), []
for episode in range(10):
    obs, _ = env.reset(seed=episode)
    terminated = truncated = False
    while not (terminated or truncated):
        action = controller(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, next_obs, terminated, truncated))
        obs = next_obs
names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
np.savez("car.npz", **dict(zip(names, zip(*steps, strict=True), strict=True)))

settings = {"env.id": ENV, "demos.path": "car.npz", "algo.gamma": 0.99, "train.total_steps": 4000}
summary = train("demos", settings, *sys.argv[1:])
subprocess.run(
    [sys.executable, "-m", "offpolicy", "export", summary.run_dir, "car.onnx"], check=True
)
print(f"return {summary.eval_return:.1f}")
