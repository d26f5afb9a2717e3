"""A task that takes `cfg`, swallows `num_envs`, exists once, and reuses its extras."""

import os
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import torch
from isaaclab.app import launched

from tests.stand_ins.counting import OBSERVED, PRIVILEGED, UNBOUNDED, Counting


class Env(gym.Env):
    single_observation_space = gym.spaces.Dict(policy=OBSERVED, critic=PRIVILEGED)
    single_action_space = observation_space = action_space = UNBOUNDED
    device, live = "cpu", False

    def __init__(self, cfg, render_mode=None, **_):
        if Env.live or not launched:
            raise RuntimeError("Simulation context already exists, or there is no app")
        Env.live, self.cfg, self.num_envs, self.extras = True, cfg, cfg.scene.num_envs, {}
        self.step_dt = cfg.sim.dt * cfg.decimation
        self.max_episode_length = int(-(-cfg.episode_length_s // self.step_dt))
        self.world = Counting(self.num_envs, self.max_episode_length, cfg.seed)
        self.observation_manager = SimpleNamespace(cfg=cfg.observations)
        self.episode_length_buf = self.world.t
        self.groups = {"policy": self.world.obs, "critic": self.world.privileged}

    def reset(self, seed=None, env_ids=None, options=None):
        if self.cfg.dies_in_second_reset and self.extras and not Path("died").exists():
            Path("died").touch()
            os._exit(9)
        if seed is not None:
            torch.manual_seed(seed)
        self.world.reset(seed=seed)
        self.episode_length_buf[:] = 2  # to spread the resets out
        self.extras["log"] = {"Episode_Reward/alive": torch.tensor(-1.0)}
        return self.groups, self.extras

    def step(self, actions):
        world = self.world
        if (ended := world.step(actions)).any():
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = {name: x.clone() for name, x in self.groups.items()}
            self.extras["log"] = {"Episode_Reward/alive": torch.tensor(2.0)}
            world.reset(ended)
        return self.groups, world.rewards, world.terminated, world.truncated, self.extras

    def close(self):
        Env.live = False


gym.register("Isaac-Counting-v0", Env, disable_env_checker=True, kwargs={"env_cfg_entry_point": ""})
