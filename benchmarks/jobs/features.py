"""A task that costs next to nothing, in a form for each feature; and the floors of the commands."""

import time
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.jobs.timing import microseconds

EPISODE_STEPS, GOAL = 200, 3


class Idle(gym.Env):
    def __init__(self, width: int, actions: int, side: int = 0, goals: bool = False) -> None:
        vector = gym.spaces.Box(-1, 1, (width,))
        parts = dict.fromkeys(("achieved_goal", "desired_goal"), gym.spaces.Box(-1, 1, (GOAL,)))
        space: gym.Space = gym.spaces.Dict(parts | {"observation": vector}) if goals else vector
        self.observation_space = (
            gym.spaces.Box(0, 255, (side, side, 3), np.uint8) if side else space
        )
        self.observation_space.seed(0)
        self.action_space, self._has_goals = gym.spaces.Box(-1, 1, (actions,)), goals
        self._seen = [self.observation_space.sample() for _ in range(EPISODE_STEPS + 1)]
        for obs in self._seen if goals else ():
            obs["desired_goal"] = self._seen[0]["desired_goal"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._seen[0], {}

    def step(self, action: np.ndarray) -> Any:
        self._steps += 1
        obs, reward = self._seen[self._steps], -float(action @ action)
        if self._has_goals:
            reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}))
        return obs, reward, False, self._steps == EPISODE_STEPS, {}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.5) - 1.0


def mirror(obs: Any, critic: Any, actions: Any) -> Any:
    return obs.flip(1), critic, -actions


def base(obs: np.ndarray) -> np.ndarray:
    return obs[: len(obs) // 4] / 2


def arithmetic(sources: list[Any]) -> dict[str, float]:
    """An update's matrix products and convolutions, in floating-point operations."""
    from torch.utils.flop_counter import FlopCounterMode

    from offpolicy import train

    counts = []
    for updates in (2, 4):
        steps = {"total_steps": 400 + updates, "learning_starts": 400}
        with FlopCounterMode(display=False) as counter:
            train(*sources, {"train": steps, "compile": False}, "collectors.count=0")
        counts.append(counter.get_total_flops())
    return {"flops": (counts[1] - counts[0]) / 2}


def train(words: list[str]) -> None:
    import offpolicy

    offpolicy.train(*words)


def bare(env_id: str, steps: int = 0, imports: tuple[str, ...] = ()) -> None:
    """What any program with torch must do: import it, build the env, and step it."""
    for name in ("torch", *imports):
        __import__(name)
    if steps:
        env = gym.make(env_id)
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(100)]
        for step in range(steps):
            if any(env.step(actions[step % 100])[2:4]):
                env.reset()


def acting(run: str, width: int, hidden: list[int], actions: int) -> dict[str, float]:
    """One observation at a time, beside the same layers in bare NumPy."""
    from offpolicy import load_policy

    policy, obs = load_policy(run), np.zeros(width, np.float32)
    sizes = [width, *hidden, 2 * actions]
    layers = [np.ones(shape, np.float32) for shape in pairwise(sizes)]

    def plain() -> None:
        x = obs
        for weight in layers:
            x = np.maximum(x @ weight + weight[0], 0)
        np.tanh(x)

    return {"ours": microseconds(lambda: policy(obs)), "floor": microseconds(plain)}


def load(run: str) -> None:
    from offpolicy import load_policy

    load_policy(run)


def demonstrations(rows: int, width: int) -> dict[str, float]:
    """Checking a file and filling its ring, beside reading its arrays."""
    from benchmarks.jobs.demos import arrays_of, needs_of, store_from

    np.savez("rows.npz", **arrays_of(rows, width))
    needs, seconds = needs_of(gym.spaces.Box(-1, 1, (width,))), {}
    reads = {
        "floor": lambda: dict(np.load("rows.npz")),
        "ours": lambda: store_from("rows.npz", needs),
    }
    for name, read in 2 * [*reads.items()]:  # the first round imports what it needs
        start = time.perf_counter()
        read()
        seconds[name] = time.perf_counter() - start
    return seconds
