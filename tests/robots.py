"""A small arm with cameras, and parts that its owners might bring."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

SIDE, LIMIT = 16, 12
COLOURS = {"front": 0, "wrist": 2}


def picture(position, camera, side=SIDE):
    """Its brightness tells the position, in a channel that tells the camera."""
    frame = np.full((side, side, 3), 40, np.uint8)
    frame[: side // 2, :, COLOURS[camera]] = 128 + 100 * np.clip(position, -1, 1)
    return frame


class Arm(gym.Env):
    """It moves along a line, in steps of up to 0.2, and succeeds within 0.1 of the middle."""

    action_space = gym.spaces.Box(-2, 2, (1,))
    observation_space = gym.spaces.Dict(
        agent_pos=gym.spaces.Box(-4, 4, (1,)),
        pixels=gym.spaces.Dict(
            {one: gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8) for one in COLOURS}
        ),
    )

    def __init__(self, diary=None, person=None):
        self.diary, self.person, self.applied = diary, person, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1), 0
        self._note("reset")
        return self._observe(), {}

    def step(self, action):
        self._note(f"step {time.monotonic()}")
        info = {"human": np.float32([self.person])} if self.person and self.t % 2 else {}
        self.applied.append(float(info.get("human", action)[0]))
        self.position, self.t = self.position + 0.1 * self.applied[-1], self.t + 1
        success = bool(abs(self.position) < 0.1)
        return (
            self._observe(),
            float(success),
            success,
            self.t == LIMIT,
            info | {"success": success},
        )

    def close(self):
        saved = sorted(path.name for path in Path("run").glob("checkpoints/0*"))
        self._note(f"close {saved}")

    def _observe(self):
        pictures = {camera: picture(self.position, camera) for camera in COLOURS}
        return {"agent_pos": np.float32([self.position]), "pixels": pictures}

    def _note(self, line):
        if self.diary:
            with open(self.diary, "a") as file:
                print(line, file=file)


def expert(obs):
    return np.clip(-10 * obs["agent_pos"], -2, 2)


def timid(obs):
    return 0.25 * expert(obs)


def chunked(obs):
    """Three actions, which tell their places in the chunk."""
    return timid(obs) * np.float32([[1], [2], [3]])


class Brightness(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm2d(3, eps=1e-12)

    def forward(self, pictures):
        return self.norm(pictures).mean((2, 3))


class Drawn(torch.nn.Sequential):
    """Its weights are random, and a file may change them."""

    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 2, 8, stride=8))
        self[0].bias.data += Path("retrained").exists()


def episodes(count, policy=expert):
    """Each has its observations, one more than its actions, and its rewards."""
    env = Arm()
    for seed in range(count):
        observations, actions, rewards, ended = [env.reset(seed=seed)[0]], [], [], False
        while not ended:
            actions.append(policy(observations[-1]))
            obs, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(obs)
            rewards.append(reward)
            ended = terminated or truncated
        yield observations, actions, rewards


def save_episodes(path, count=3):
    arrays = {}
    for number, (observations, actions, rewards) in enumerate(episodes(count)):
        columns = {"actions": actions, "rewards": rewards, "terminations": rewards}
        columns["observations/agent_pos"] = [obs["agent_pos"] for obs in observations]
        for camera in COLOURS:
            columns[f"observations/pixels/{camera}"] = [
                obs["pixels"][camera] for obs in observations
            ]
        arrays |= {f"episode_{number}/{name}": values for name, values in columns.items()}
    np.savez(path, **arrays)


def import_timm():
    """PyPI's torchvision is built for CUDA, and beside a CPU build of torch lacks its operators.

    timm uses none of them, but importing torchvision asks for these two.
    """
    if torch.__version__.endswith("+cpu"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import timm

    return timm
