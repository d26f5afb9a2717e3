"""ManiSkill 3. The bare task has a time limit and no autoreset, so its last observation is seen.

It calls a success a termination, yet pays at every step. An episode that ended there would be worth
less than one that goes on, so only `fail` terminates here.
"""

import re
from typing import Any

import gymnasium as gym
import mani_skill.envs  # noqa: F401 - it registers the tasks
import torch

from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import Task, numbers_in
from collectors.errors import UnusableEnvError
from collectors.support.tree import map_leaves


def build(task: Task, **kwargs: Any) -> "ManiSkill":
    name = task.name_among(_tasks)
    on_cpu = "cpu" in kwargs.get("sim_backend", "") or not _has_gpu()
    if on_cpu and task.num_envs > 1:
        raise UnusableEnvError(
            f"env.num_envs is {task.num_envs}, but ManiSkill simulates only one env on a CPU. Set "
            "env.num_envs=1, and raise collectors.count for more"
        )
    if task.device and not on_cpu:
        kwargs.setdefault("render_backend", task.device)
        if task.num_envs > 1:  # it simulates a single env on the CPU
            kwargs.setdefault("sim_backend", task.device)
    if task.max_episode_steps:
        kwargs["max_episode_steps"] = task.max_episode_steps
    try:
        env = gym.make(name, num_envs=task.num_envs, **kwargs)
        # It builds its objects from fixed seeds, and with several envs never builds them again.
        env.reset(seed=task.seed, options={"reconfigure": True})
        return ManiSkill(env)
    except EOFError:  # it asks before it downloads, and nobody can answer
        raise UnusableEnvError(
            f"{name} needs assets: python -m mani_skill.utils.download_asset {name}"
        ) from None
    except RuntimeError as error:
        if not re.search("vk::|(rendering|physical) device", str(error)):
            raise
        raise UnusableEnvError(
            f"ManiSkill needs a Vulkan driver, even if nothing is rendered ({error}). Install your "
            "GPU's; or conda-forge's mesa-lavapipe, and set VK_ICD_FILENAMES to its lvp_icd file"
        ) from None


def _tasks() -> list[str]:
    return [name for name, spec in gym.registry.items() if spec.additional_wrappers]


def _has_gpu() -> bool:
    return torch.cuda.is_available()


class ManiSkill(PresentedEnv):
    def __init__(self, env: Any) -> None:
        self.env, bare = env, env.unwrapped
        spaces = bare.single_observation_space, bare.single_action_space
        super().__init__(bare.num_envs, *spaces, "same_step")
        self.device, self.render_mode = bare.device, bare.render_mode
        self.max_episode_steps = env.get_wrapper_attr("_max_episode_steps")
        self.metadata["render_fps"] = bare.control_freq

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        obs, rewards, _, truncated, info = self.env.step(actions)
        failed = info["fail"].clone() if "fail" in info else torch.zeros_like(truncated)
        if "success" in info:
            failed &= ~info["success"]
        if (ended := failed | truncated).any():
            info = map_leaves(_copy, info | {"final_obs": obs})
            obs, _ = self.env.reset(options={"env_idx": ended.nonzero()[:, 0]})
        figures = {name: x for name, x in numbers_in(info).items() if name != "elapsed_steps"}
        return obs, rewards, failed, truncated, info | {FIGURES: figures}

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: Any) -> None:
        self.env.close()


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value
