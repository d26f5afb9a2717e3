"""Isaac Lab 2 and 3. It resets in the ending step, and only 3 can keep the last observation."""

import atexit
import contextlib
import weakref
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import gymnasium as gym
import isaaclab.app

from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import Task, numbers_in, override, seconds_for
from collectors.errors import UnusableEnvError
from collectors.support.process import is_child

IS_VERSION_3 = hasattr(isaaclab.app, "launch_simulation")

_launched: list[Any] = []  # the app, which a process can start only once
_open_envs: "weakref.WeakSet[IsaacLab]" = weakref.WeakSet()


def build(
    task: Task,
    device: str | None = None,
    launcher: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    render_mode: str | None = None,
    **fields: Any,
) -> "IsaacLab":
    if _open_envs:
        raise UnusableEnvError(
            "Isaac Lab allows one simulation in a process, and this would be the second. Close the "
            "first, or give each a process of its own with collectors.count and eval.background"
        )
    arguments = {**({"device": device} if device else {}), **(launcher or {})}
    if not (IS_VERSION_3 or _launched):  # before any task's module can be imported
        app = isaaclab.app.AppLauncher({"headless": render_mode != "human"} | arguments).app
        _keep(contextlib.closing(app))
    parse_env_cfg = import_module("isaaclab_tasks.utils").parse_env_cfg
    name = task.name_among(_tasks)
    parsing = {"device": device, "overrides": overrides}
    config = parse_env_cfg(name, num_envs=task.num_envs, **{k: v for k, v in parsing.items() if v})
    if hasattr(config, "possible_agents"):
        raise UnusableEnvError(f"{name} has several agents; choose a task with one")
    config.seed = task.seed
    override(config, fields)
    if task.max_episode_steps:
        step_seconds = config.sim.dt * config.decimation
        config.episode_length_s = seconds_for(task.max_episode_steps, step_seconds)
    if IS_VERSION_3:
        config.compute_final_obs = not _remembers(getattr(config, "observations", None))
        if not _launched:
            _keep(isaaclab.app.launch_simulation(config, arguments))
    return IsaacLab(gym.make(name, cfg=config, render_mode=render_mode).unwrapped)


def _tasks() -> list[str]:
    return [name for name, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs]


def _keep(app: contextlib.AbstractContextManager[Any]) -> None:
    """Closing the app ends the process with status 0, so only a process of ours does it, last."""
    _launched.append(stack := contextlib.ExitStack())
    stack.enter_context(app)
    if is_child():
        atexit.register(stack.close)


def _remembers(config: Any, depth: int = 2) -> bool:
    """Whether a group or a term has a history or a delay. Those lag in a final observation."""
    fields = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    if fields.get("history_length") or fields.get("delay_max_lag"):
        return True
    return depth > 0 and any(_remembers(inner, depth - 1) for inner in fields.values())


class IsaacLab(PresentedEnv):
    def __init__(self, env: Any) -> None:
        self.env = env
        mode = "same_step" if getattr(env.cfg, "compute_final_obs", False) else "no_final_obs"
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space, mode)
        self.device, self.max_episode_steps = env.device, env.max_episode_length
        self.render_mode = env.render_mode
        self.metadata["render_fps"] = 1 / env.step_dt
        _open_envs.add(self)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, extras = self.env.reset(seed=seed)
        self._take_news(extras)
        return obs, {}

    def step(self, actions: Any) -> Any:
        obs, rewards, terminated, truncated, extras = self.env.step(actions)
        if self.env.cfg.is_finite_horizon:
            terminated = terminated | truncated
        return obs, rewards, terminated, truncated, self._take_news(extras)

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: Any) -> None:
        _open_envs.discard(self)
        self.env.close()

    @staticmethod
    def _take_news(extras: dict[str, Any]) -> dict[str, Any]:
        """It is one dict for all steps, in which these two entries would otherwise go stale."""
        info = extras | {FIGURES: numbers_in(extras.get("log", {}))}
        extras.pop("final_obs", None)
        extras["log"] = {}
        return info
