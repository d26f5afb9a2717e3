"""It inherits from nothing, has look-alike spaces, and keeps a last observation only if told to."""

import math
from dataclasses import dataclass

import torch

from tests.stand_ins.counting import Counting


@dataclass
class Box:
    shape: tuple
    low: float = -math.inf
    high: float = math.inf
    dtype: str = "float32"


@dataclass
class Dict:
    spaces: dict


class ManagerBasedRlEnv:
    def __init__(self, cfg, device, render_mode=None):
        self.cfg, self.device, self.render_mode = cfg, device, render_mode
        self.num_envs, self.step_dt = cfg.scene.num_envs, cfg.sim.mujoco.timestep * cfg.decimation
        self.max_episode_length = math.ceil(cfg.episode_length_s / self.step_dt)
        self.world = world = Counting(self.num_envs, self.max_episode_length, cfg.seed)
        self.groups = {"actor": world.obs, "critic": world.privileged}
        self.groups |= {name: world.obs for name, present in cfg.groups.items() if present}
        spaces = {name: Box(values.shape[1:]) for name, values in self.groups.items()}
        self.single_observation_space, self.single_action_space = Dict(spaces), Box((2,))
        self.common_step_counter = 0
        self.waiting = torch.zeros(self.num_envs, dtype=torch.bool)

    def reset(self, *, seed=None, env_ids=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        envs = slice(None) if env_ids is None else env_ids
        self.world.reset(envs, seed)
        self.waiting[envs] = self.world.terminated[envs] = self.world.truncated[envs] = False
        return self.groups, {"log": {"Episode_Reward/alive": torch.tensor(2.0)}}

    def step(self, actions):
        if self.waiting.any():
            raise RuntimeError("ended envs must be reset before the next step")
        world = self.world
        if self.cfg.auto_reset:
            world.reset(world.step(actions))
        else:
            self.waiting = world.step(actions)
        self.common_step_counter += 1
        stages = self.cfg.curriculum["alive"].params["stages"]
        world.rewards *= [one for one in stages if one["step"] <= self.common_step_counter][-1][
            "weight"
        ]
        log = {"steps": self.common_step_counter}
        return self.groups, world.rewards, world.terminated, world.truncated, {"log": log}

    def close(self):
        pass
