"""A robot whose cameras cost nothing, and updates on its pictures."""

import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

SIDE, CAMERAS, EPISODE_STEPS = 128, ("front", "wrist"), 200


class Replayed(gym.Env):
    """Its pictures are ready, as a camera's driver has them. No two steps in a row share one."""

    action_space = gym.spaces.Box(-1, 1, (7,))

    def __init__(self, cameras: bool = True) -> None:
        parts = {name: gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8) for name in CAMERAS}
        joints = {"joints": gym.spaces.Box(-1, 1, (18,))}
        self.observation_space = gym.spaces.Dict(joints | (parts if cameras else {}), seed=0)
        self._seen = [self.observation_space.sample() for _ in range(EPISODE_STEPS + 1)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._seen[0], {}

    def step(self, action: np.ndarray) -> Any:
        self._steps += 1
        reward = -float(np.square(action).mean())
        return self._seen[self._steps], reward, False, self._steps == EPISODE_STEPS, {}


class FrozenResNet(nn.Module):
    """The same frozen network, as an encoder that sees every picture of every batch."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()
        from collectors.stages.encoders import TimmFeatures

        self.network = TimmFeatures("resnet18.a1_in1k").requires_grad_(False)

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        features = [self.network.eval()(parts[camera] + 0.5) for camera in CAMERAS]
        return torch.cat([parts["joints"], *features], dim=1)


def updates(frozen: bool) -> dict[str, float]:
    from offpolicy import train

    start, count = 130, 1000 if frozen else 4
    encoder = f"algo.encoder={__name__}:FrozenResNet algo.shared_encoder=true env.features=null"
    settings = f"robot env.id={__name__}:Replayed eval.episodes=0 replay.capacity=2000"
    settings += f" train.updates_per_step={count} collectors.count=0 log.every=1 compile=false"
    settings += f" train.learning_starts={start} train.total_steps={start + 2}"
    times: dict[float, float] = {}
    train(
        *f"{settings} {'' if frozen else encoder}".split(),
        on_metrics=lambda record: times.update({record["train/n_updates"]: time.perf_counter()}),
    )
    (first, began), (last, ended) = sorted(times.items())[-2:]
    return {"speed": (last - first) / (ended - began)}


def record(seed: int) -> None:
    from collectors.support.display import prepare_offscreen_rendering
    from examples import pick_cube

    prepare_offscreen_rendering()
    pick_cube.record(Path("pick_cube"), seed)
