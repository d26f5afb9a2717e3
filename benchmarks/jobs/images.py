"""Replays of 84x84 frames, and updates on them."""

from typing import Any

import numpy as np

from benchmarks.jobs.timing import microseconds

ENVS, ACTIONS, EPISODE_STEPS = 10, 6, 100
random = np.random.default_rng(0)


def _frames(*shape: int) -> np.ndarray:
    return random.integers(256, size=(ENVS, *shape), dtype=np.uint8)


def _filled(capacity: int, shape: tuple[int, ...], history: int) -> Any:
    from offpolicy import ReplayBuffer

    buffer = ReplayBuffer(capacity, (shape, np.uint8), ACTIONS, history=history)
    frames, actions = [_frames(*shape) for _ in range(2)], np.zeros((ENVS, ACTIONS))
    for step in range(capacity // ENVS + EPISODE_STEPS // 2):
        dones = np.full(ENVS, step % EPISODE_STEPS == EPISODE_STEPS - 1)
        obs, next_obs = frames[step % 2], frames[1 - step % 2]
        buffer.add(obs, actions, np.zeros(ENVS), next_obs, dones, dones, env_ids=np.arange(ENVS))
    return buffer


def memory(capacity: int) -> dict[str, float]:
    """What the process grows by, once the ring has wrapped and 3-step batches have been drawn."""
    import psutil

    _filled(1000, (84, 84, 3), 3).sample(1, n_step=3, gamma=0.99)  # loads the libraries
    before = psutil.Process().memory_info().rss
    buffer = _filled(capacity, (84, 84, 3), 3)
    buffer.sample(1, n_step=3, gamma=0.99)
    grown = psutil.Process().memory_info().rss - before
    return {"steps": len(buffer), "per_step": grown / len(buffer)}


def sampling(capacity: int) -> dict[str, float]:
    buffer = _filled(capacity, (84, 84), 4)
    return {"sample": microseconds(lambda: buffer.sample(256), 2)}


def stable_baselines_sampling(capacity: int) -> dict[str, float]:
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    spaces = Box(0, 255, (4, 84, 84), np.uint8), Box(-1, 1, (ACTIONS,))
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    buffer = ReplayBuffer(capacity, *spaces, "cpu", n_envs=ENVS, **options)
    stacks, zeros = _frames(4, 84, 84), np.zeros(ENVS)
    while not buffer.full:
        buffer.add(stacks, stacks, np.zeros((ENVS, ACTIONS)), zeros, zeros, [{}] * ENVS)
    return {"sample": microseconds(lambda: buffer.sample(256), 2)}


def training(side: int, batch: int, steps: int, stacked: bool) -> dict[str, float]:
    """SAC on three frames: from a wrapper, with an encoder for each side, or as in `pixels`."""
    from benchmarks.jobs.training import configured

    env: dict[str, Any] = {"id": "benchmarks.jobs.images:still", "kwargs": {"side": side}}
    if stacked:
        env["wrappers"] = [{"FrameStackObservation": {"stack_size": 3}}]
    own = [] if stacked else ["env.history=3", "algo.shared_encoder=true"]
    sizes = [f"algo.batch_size={batch}", "replay.capacity=5000", "compile=true"]
    return configured([{"env": env}, *sizes, *own], 100, steps)


def still(side: int) -> Any:
    from gymnasium.spaces import Box

    from tests.envs import Scripted

    picture = _frames(side, side, 3)[0]
    return Scripted(
        observation_space=Box(0, 255, picture.shape, np.uint8), observe=lambda t: picture
    )
