"""Two sparse tasks of Gymnasium-Robotics, each with a scripted controller that solves it.

python -m benchmarks.scripted TASK EPISODES SEED OUT.npz
"""

import sys
from collections.abc import Callable
from itertools import chain, count, islice
from typing import Any

import gymnasium as gym
import numpy as np

from collectors.support.tree import dotted, leaves, map_leaves

NOISE = 0.2  # as a person's hand would add
MAZE = (
    "############",
    "#r...#.....#",
    "#.##.#.#.#.#",
    "#......#...#",
    "#.####.###.#",
    "#..#.#.....#",
    "##.#.#.#.###",
    "#..#...#..g#",
    "############",
)
WAYPOINTS = ((1, 4), (3, 4), (3, 6), (5, 6), (5, 8), (7, 8), (7, 10))  # rows and columns

Controller = Callable[[Any], np.ndarray]


def pick_and_place() -> gym.Env:
    return gym.make("gymnasium_robotics:FetchPickAndPlace-v4")


def maze() -> gym.Env:
    cells = [[{"#": 1, ".": 0}.get(cell, cell) for cell in row] for row in MAZE]
    return gym.make("gymnasium_robotics:PointMaze_Large-v3", maze_map=cells, continuing_task=False)


def _picker(env: Any) -> Controller:
    def act(obs: dict[str, np.ndarray]) -> np.ndarray:
        to_block, opening = obs["observation"][6:9], obs["observation"][9:11].sum()
        if np.linalg.norm(to_block[:2]) > 0.02:
            return np.append(10 * (to_block + np.array([0, 0, 0.05])), 1)
        if abs(to_block[2]) > 0.012 and opening > 0.06:
            return np.append(10 * to_block, 1)
        if opening > 0.06:
            return np.append(10 * to_block, -1)
        return np.append(10 * (obs["desired_goal"] - obs["achieved_goal"]), -1)

    return act


def _navigator(env: Any) -> Controller:
    ahead = [env.unwrapped.maze.cell_rowcol_to_xy(cell) for cell in WAYPOINTS[:-1]]

    def act(obs: dict[str, np.ndarray]) -> np.ndarray:
        position, velocity = np.split(obs["observation"], 2)
        if ahead and np.linalg.norm(ahead[0] - position) < 0.4:
            ahead.pop(0)
        return 5 * ((ahead[0] if ahead else obs["desired_goal"]) - position) - velocity

    return act


TASKS = {"pick_and_place": (pick_and_place, _picker), "maze": (maze, _navigator)}


def _episode(env: gym.Env, act: Controller, seed: int) -> list[dict[str, Any]]:
    """Its steps, or none if it fails."""
    (obs, info), steps, random = env.reset(seed=seed), [], np.random.default_rng(seed)
    ended = timed_out = False
    while not (ended or timed_out):
        action = act(obs).clip(-1, 1)
        action = (action + random.normal(0, NOISE, action.shape)).clip(-1, 1)
        next_obs, reward, ended, timed_out, info = env.step(action)
        step = {"observations": obs, "next_observations": next_obs, "actions": action}
        steps.append(step | {"rewards": reward, "terminals": ended, "timeouts": timed_out})
        obs = next_obs
    return steps if info.get("is_success", info.get("success")) else []


def successes(
    env: gym.Env, controller: Callable[[gym.Env], Controller], episodes: int, seed: int
) -> list[list[dict[str, Any]]]:
    tries = (_episode(env, controller(env), number) for number in count(1000 * seed))
    return list(islice(filter(None, tries), episodes))


def save(episodes: list[list[dict[str, Any]]], path: str) -> None:
    arrays = map_leaves(lambda *values: np.array(values), *chain.from_iterable(episodes))
    np.savez(path, **{dotted(*name): array for name, array in leaves(arrays)})


if __name__ == "__main__":
    make, controller = TASKS[sys.argv[1]]
    save(successes(make(), controller, int(sys.argv[2]), int(sys.argv[3])), sys.argv[4])
