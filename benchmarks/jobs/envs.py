"""Vector envs, collection, and handing rollouts over. Speeds are in env steps a second."""

import multiprocessing
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.jobs.timing import microseconds


class Synthetic(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, kind):
        self.kind = kind
        shape = (84, 84, 3) if kind == "images" else (8,)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        if self.kind == "sleeping":
            time.sleep(1e-3)
        end = time.thread_time() + 1e-3 * (self.kind == "computing")
        while time.thread_time() < end:
            pass
        return np.ones(self.observation_space.shape, np.uint8), 0.0, False, False, {}


def vector(library, kind):
    make = partial(gym.make, kind) if "-v" in kind else partial(Synthetic, kind)
    makers = [make] * 8
    if library == "tianshou":  # it leaves resets to the caller; these envs need none
        from tianshou.env import ShmemVectorEnv

        envs = ShmemVectorEnv(makers)
    elif library == "ours":
        from offpolicy import ShmemVectorEnv

        envs = ShmemVectorEnv(makers)
    else:
        envs = getattr(gym.vector, library)(makers)
    space = make().action_space
    actions = [np.stack([space.sample() for _ in makers]) for _ in range(100)]
    envs.reset()
    calls = iter(range(10**9))
    speed = 8e6 / microseconds(lambda: envs.step(actions[next(calls) % 100]), 1.5)
    envs.close()
    return {"speed": speed}


def bare_pendulums(num_envs):
    envs = gym.make_vec("Pendulum-v1", num_envs, vectorization_mode="sync")
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    return {"speed": num_envs * 1e6 / microseconds(lambda: envs.step(actions), 4.0)}


def collection(num_envs):
    return collect({"env": {"id": "Pendulum-v1", "num_envs": num_envs}}, 384_000)


def collect(config: dict[str, Any], steps: int, make_env: Any = None) -> dict[str, float]:
    """A real run whose learner has nothing to do: one collector, its policy and the replay."""
    import psutil

    from offpolicy import train

    records = []

    def note(record):
        family = psutil.Process().children()
        records.append(record | {"mb": sum(one.memory_info().rss for one in family) / 1e6})

    train(
        config,
        {"train": {"total_steps": steps, "learning_starts": 0, "updates_per_step": 1e-9}},
        {"log": {"every": steps // 6}, "collectors": {"max_lead": None}},
        {"eval": {"episodes": 0}, "checkpoint": {"every": 0, "replay": False}},
        make_env=make_env,
        on_metrics=note,
    )
    first, last = records[0], records[-2]
    speed = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    return {"speed": speed, "mb": last["mb"]}


ROLLOUTS, SHAPE = 100, (64, 128, 295, 6)  # 10 MB each


def _write_to_ring(ring):
    rollout = {name: np.ones(shape, np.float32) for name, shape in ring.slot_shapes.items()}
    for _ in range(ROLLOUTS + 5):
        for name, array in ring.write_buffer.items():
            array[...] = rollout[name]
        ring.signal_write_done()


def _write_to_queue(queue, shapes):
    rollout = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    for _ in range(ROLLOUTS + 5):
        queue.put(rollout)


def rollouts(through):
    """The writer copies each rollout in, and the reader ends up with a copy of its own."""
    import torch

    from offpolicy import RolloutRingBuffer

    torch.set_num_threads(1)
    context, ring = multiprocessing.get_context("spawn"), RolloutRingBuffer(*SHAPE, on_full="wait")
    destination = {name: torch.zeros(shape) for name, shape in ring.slot_shapes.items()}
    if through == "ring":
        writer = context.Process(target=_write_to_ring, args=(ring,))

        def read():
            ring.wait_for_data()
            ring.copy_read_slot_to_torch(destination)
            ring.advance_read()
    else:
        queue = context.Queue(4)
        writer = context.Process(target=_write_to_queue, args=(queue, ring.slot_shapes))
        read = queue.get
    writer.start()
    for _ in range(5):
        read()
    start = time.perf_counter()
    for _ in range(ROLLOUTS):
        read()
    speed = ROLLOUTS / (time.perf_counter() - start)
    writer.join()
    return {"speed": speed}
