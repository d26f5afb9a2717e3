"""Sparse tasks, each with demonstrations and a cloned policy that half works.

python -m benchmarks.cloning TASK   writes demos.npz and base.onnx, and prints its success rate
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks import scripted
from collectors.support.tree import leaves
from offpolicy.policies.bases import OnnxPolicy

PEG, METAWORLD_STEPS = "peg-insert-side-v3", 150
FRESH_SEED = 500_000


class PaysAtSuccess(gym.Wrapper):
    """In place of Meta-World's shaped reward."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.unwrapped.seed(seed)  # its own reset ignores the seed
        return self.env.reset()

    def step(self, action: np.ndarray) -> Any:
        obs, _, _, truncated, info = self.env.step(action)
        return obs, float(info["success"]), bool(info["success"]), truncated, info


def _metaworld(name: str) -> gym.Env:
    """Its objects lie elsewhere in each episode."""
    from metaworld import env_dict

    env = env_dict.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-goal-observable"](seed=0)
    env._freeze_rand_vec, env.seeded_rand_vec = False, True
    return gym.wrappers.TimeLimit(PaysAtSuccess(env), METAWORLD_STEPS)


def _its_script(name: str, env: gym.Env) -> scripted.Controller:
    from metaworld.policies import ENV_POLICY_MAP

    return lambda obs: ENV_POLICY_MAP[name]().get_action(obs.copy())


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    controller: Callable[[gym.Env], scripted.Controller]
    episodes: int  # so few that the clone succeeds in 30 to 60% of its own
    chunk: int


pick_and_place = scripted.pick_and_place
peg = partial(_metaworld, PEG)
TASKS = {
    "pick_and_place": Task(*scripted.TASKS["pick_and_place"], episodes=25, chunk=1),
    "peg": Task(peg, partial(_its_script, PEG), episodes=10, chunk=4),
}


def clone(episodes: list[list[dict[str, Any]]], chunk: int, path: str) -> None:
    """Least squares on the next so many actions."""
    import torch
    from torch import nn

    names = [".".join(name) or "obs" for name, _ in leaves(episodes[0][0]["observations"])]
    seen, shown = [], []
    for steps in episodes:
        actions = [step["actions"] for step in steps] + [steps[-1]["actions"]] * chunk
        seen += [[x for _, x in leaves(step["observations"])] for step in steps]
        shown += [actions[start : start + chunk] for start in range(len(steps))]
    parts = [torch.tensor(np.array(part)).float() for part in zip(*seen, strict=True)]
    inputs, targets = torch.cat(parts, 1), torch.tensor(np.array(shown)).float()
    mean, spread = inputs.mean(0), inputs.std(0) + 0.01

    class Clone(nn.Sequential):
        def forward(self, *parts: torch.Tensor) -> torch.Tensor:
            outputs = super().forward((torch.cat(parts, 1) - mean) / spread)
            return outputs.unflatten(1, (chunk, -1)).clamp(-1, 1)

    torch.manual_seed(0)
    layers = nn.Linear(len(mean), 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    network = Clone(*layers, nn.Linear(256, targets[0].numel()))
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3, fused=True)
    for rows in torch.randint(len(inputs), (3000, 128)):
        optimizer.zero_grad()
        (network(inputs[rows]) - targets[rows]).square().mean().backward()
        optimizer.step()
    example = tuple(part[:1] for part in parts)
    torch.onnx.export(network.eval(), example, path, input_names=names, external_data=False)


def success_rate(env: gym.Env, path: str, episodes: int = 200) -> float:
    policy, successes = OnnxPolicy(Path(path)), 0
    for seed in range(FRESH_SEED, FRESH_SEED + episodes):
        (obs, _), ended, planned = env.reset(seed=seed), False, []
        while not ended:
            action, *planned = planned or policy(obs)
            obs, _, terminated, truncated, info = env.step(action)
            ended = terminated or truncated
        successes += bool(info.get("is_success", info.get("success")))
    return successes / episodes


if __name__ == "__main__":
    task = TASKS[sys.argv[1]]
    recorded = scripted.successes(task.make(), task.controller, task.episodes, seed=0)
    scripted.save(recorded, "demos.npz")
    clone(recorded, task.chunk, "base.onnx")
    print(success_rate(task.make(), "base.onnx"))
