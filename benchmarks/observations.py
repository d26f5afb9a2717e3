"""Learns from pixels and from a history, and writes those tables of docs/results.md.

    python -m benchmarks.observations [pixels] [history] [--jobs N]

Results are kept as `benchmarks.learning` keeps them. The runs from pixels are timed, on one thread
each, so leave a core free for every job.
"""

import json
import tempfile
from concurrent.futures import Executor
from functools import partial
from statistics import fmean

import gymnasium as gym
import numpy as np
import onnxruntime

from benchmarks.harness import number, table
from benchmarks.runs import (
    SEEDS,
    Result,
    listed,
    measured_on,
    offpolicy,
    publish_chosen,
    remembered,
    timed_run,
)
from offpolicy import load_policy
from offpolicy.config.loading import load
from tests.envs import WithoutVelocities

EPISODES = 20
# DrQ-v2's returns at 100,000 frames (facebookresearch/drqv2, curves/).
PIXEL_TASKS = {"cartpole-swingup": 626, "finger-spin": 325, "ball_in_cup-catch": 359}
HIDDEN = "env.wrappers=tests.envs:WithoutVelocities"
INPUTS = {
    "With velocities": "",
    "Without": HIDDEN,
    "Without, `env.history=4`": f"{HIDDEN} env.history=4",
    "The same, `algo.encoder=gru`": f"{HIDDEN} env.history=4 algo.encoder=gru",
}
PRIVILEGED = "env.wrappers=tests.envs:VelocitiesApart env.history=4 env.history_actions=true"
PRIVILEGED += " env.actor_keys=obs env.critic_keys=obs,velocities"
PRIVILEGED_INPUTS = {
    "For the critics alone, `env.history=4` with actions": PRIVILEGED,
    "The same, `algo.encoder=gru`": f"{PRIVILEGED} algo.encoder=gru",
}
HISTORY_TASKS = {
    "pendulum": [*INPUTS.items()],
    "fast halfcheetah train.total_steps=200000": [*INPUTS.items(), *PRIVILEGED_INPUTS.items()],
}


def from_pixels(task: str, seed: int) -> Result:
    command = f"pixels env.id=shimmy:dm_control/{task}-v0"
    return timed_run(command, seed, EPISODES)


def pixels(pool: Executor) -> str:
    rows, everything = [], []
    runs = {task: pool.map(partial(from_pixels, task), SEEDS) for task in PIXEL_TASKS}
    for task, published in PIXEL_TASKS.items():
        results = list(runs[task])
        minutes = number(max(result["seconds"] for result in results) / 60)
        rows.append([task, *listed([one["mean_return"] for one in results]), published, minutes])
        everything += results
    header = ["Task", "Return by seed", "Mean", "DrQ-v2", "Longest run, minutes"]
    return f"{table(header, rows)}\n\n{measured_on(everything)}"


def _played(env: gym.Env, run_dir: str, path: str, keyed: bool) -> Result:
    """The same episodes, with `load_policy` and with nothing but ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, policy = onnxruntime.InferenceSession(path, options), load_policy(run_dir)
    totals = {"policy": 0.0, "onnx": 0.0}
    for player in totals:
        for seed in range(EPISODES):
            (obs, _), done = env.reset(seed=seed), False
            state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
            policy.reset()
            while not done:
                if player == "policy":
                    action = policy({"obs": obs} if keyed else obs)
                else:
                    inputs = {"obs": obs[None].astype(np.float32), "state": state}
                    (action,), state = session.run(["action", "next_state"], inputs)
                obs, reward, terminated, truncated, _ = env.step(action)
                totals[player] += float(reward) / EPISODES
                done = terminated or truncated
    return totals


def with_inputs(command: str, seed: int) -> Result:
    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            offpolicy(f"train {command} seed={seed} run_dir=run threads=1", scratch)
            score = json.loads(offpolicy(f"eval run --json --episodes {EPISODES}", scratch))
            if (env := load(command.split()).env).history:
                offpolicy("export run policy.onnx", scratch)
                hidden = WithoutVelocities(gym.make(str(env.id)))
                keyed = bool(env.actor_keys)
                score |= _played(hidden, f"{scratch}/run", f"{scratch}/policy.onnx", keyed)
            return score

    return remembered(command, seed, measure)


def history(pool: Executor) -> str:
    rows = []
    for task, inputs in HISTORY_TASKS.items():
        for name, settings in inputs:
            results = list(pool.map(partial(with_inputs, f"{task} {settings}".strip()), SEEDS))
            players = [key for key in ("policy", "onnx") if key in results[0]]
            both = ", ".join(number(fmean(one[key] for one in results)) for key in players)
            rows.append([f"`{task}`", name, *listed([one["mean_return"] for one in results]), both])
    return table(["Task", "Input", "Return by seed", "Mean", "`load_policy`, ONNX"], rows)


if __name__ == "__main__":
    publish_chosen({"pixels": pixels, "history": history}, __doc__)
