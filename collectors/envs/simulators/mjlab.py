"""mjlab. It computes an episode's last observation only with its own autoreset turned off."""

from typing import Any

import mjlab.tasks  # noqa: F401 - it registers the tasks
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import list_tasks, load_env_cfg

from collectors.envs import robot
from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import (
    Task,
    hold_final_rewards,
    numbers_in,
    override,
    seconds_for,
)
from collectors.support.tree import map_leaves


def build(
    task: Task, device: str | None = None, render_mode: str | None = None, **fields: Any
) -> "Mjlab":
    config = load_env_cfg(task.name_among(list_tasks))
    config.scene.num_envs, config.seed = task.num_envs, task.seed
    hold_final_rewards(config.curriculum)
    override(config, fields)
    config.auto_reset = False
    if task.max_episode_steps:
        step_seconds = config.sim.mujoco.timestep * config.decimation
        config.episode_length_s = seconds_for(task.max_episode_steps, step_seconds)
    device = device or task.device or ("cuda:0" if torch.cuda.is_available() else "cpu")
    return Mjlab(ManagerBasedRlEnv(config, device, render_mode=render_mode))


class Mjlab(PresentedEnv):
    def __init__(self, env: Any) -> None:
        self.env = env
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(env.num_envs, *spaces, "same_step")
        self.device, self.max_episode_steps = env.device, env.max_episode_length
        self.render_mode = "rgb_array" if env.render_mode == "rgb_array" else None
        self.metadata["render_fps"] = 1 / env.step_dt

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed)[0], {}

    def step(self, actions: Any) -> Any:
        *result, extras = self.env.step(actions)
        obs, rewards, terminated, truncated = result
        info, figures = dict(extras), numbers_in(extras.get("log", {}))
        if (ended := terminated | truncated).any():
            info["final_obs"], rewards, terminated, truncated = map_leaves(
                torch.clone, tuple(result)
            )
            obs, extras = self.env.reset(env_ids=ended.nonzero()[:, 0])
            figures |= numbers_in(extras.get("log", {}))  # the ended episodes' come with the reset
        if self.env.cfg.is_finite_horizon:
            terminated = ended
        return obs, rewards, terminated, truncated, info | {FIGURES: figures}

    def set_step_count(self, steps: int) -> None:
        """Its curricula go by this, which must not begin anew in an evaluation or a resume."""
        self.env.common_step_counter = steps

    def robot_facts(self) -> robot.Facts:
        terms = map(self._facts_of_term, robot.position_terms(self.env))
        return {"control_period": self.env.step_dt} | robot.joined(terms)

    def _facts_of_term(self, term: Any) -> robot.Facts:
        names = list(term.target_names)
        in_scene = [f"{term.cfg.entity_name}/{name}" for name in names]
        gains = robot.of_actuators(self.env.sim.mj_model, in_scene)
        return (
            gains | {"joint_names": names} | robot.of_targets(term.offset, term.scale, len(names))
        )

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: Any) -> None:
        self.env.close()
