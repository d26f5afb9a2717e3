"""Isaac Lab 3. It resets in the ending step, and can compute the last observation before that."""

import atexit
import contextlib
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
from isaaclab.app import launch_simulation
from isaaclab_tasks.utils import parse_env_cfg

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
from collectors.errors import UnusableEnvError
from collectors.support.process import is_child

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
    name, device = task.name_among(_tasks), device or task.device
    parsing = {"device": device, "overrides": overrides}
    config = parse_env_cfg(name, num_envs=task.num_envs, **{k: v for k, v in parsing.items() if v})
    if hasattr(config, "possible_agents"):
        raise UnusableEnvError(f"{name} has several agents; choose a task with one")
    config.seed = task.seed
    hold_final_rewards(getattr(config, "curriculum", None))
    override(config, fields)
    if task.max_episode_steps:
        step_seconds = config.sim.dt * config.decimation
        config.episode_length_s = seconds_for(task.max_episode_steps, step_seconds)
    if not _launched:
        _launch(config, {**({"device": device} if device else {}), **(launcher or {})})
    env: Any = gym.make(name, cfg=config, render_mode=render_mode).unwrapped
    env.cfg.compute_final_obs = _has_true_final_obs(env)
    return IsaacLab(env)


def _tasks() -> list[str]:
    return [name for name, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs]


def _launch(config: Any, arguments: dict[str, Any]) -> None:
    """Closing the app ends the process with status 0, so only a process of ours does it, last."""
    stack = contextlib.ExitStack()
    try:
        stack.enter_context(launch_simulation(config, arguments))
    except (EOFError, SystemExit) as error:
        if "OMNI_KIT_ACCEPT_EULA" in os.environ:
            raise
        raise UnusableEnvError(
            f"Isaac Sim did not start ({error!r}). At first it asks about its licence, which it "
            "cannot do here. Start it once by itself, or set OMNI_KIT_ACCEPT_EULA=YES to accept it"
        ) from error
    _launched.append(stack)
    if is_child():
        atexit.register(stack.close)


def _has_true_final_obs(env: Any) -> bool:
    """It computes all envs' observations once more for that, which upsets any that remember."""
    if any(kind.__module__.startswith("isaaclab_experimental") for kind in type(env).__mro__):
        return False  # the Warp envs ignore the request
    manager = getattr(env, "observation_manager", None)
    return getattr(env.cfg, "frame_stack", 1) <= 1 and not (manager and _remembers(manager.cfg))


def _remembers(config: Any, depth: int = 4) -> bool:
    """Whether a group, a term or a modifier has a history, a delay, a stack or a state."""
    if isinstance(config, list | tuple):
        config = dict(enumerate(config))
    fields = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    if fields.get("history_length") or fields.get("delay_max_lag"):
        return True
    reset = getattr(type(fields.get("func")), "reset", None)
    has_state = reset and not reset.__qualname__.startswith("ManagerTermBase.")
    # The cameras' terms have a state only if they stack frames.
    if (fields.get("params") or {}).get("frame_stack", 2 if has_state else 1) > 1:
        return True
    inner = (value for name, value in fields.items() if name not in ("func", "params", "noise"))
    return depth > 0 and any(_remembers(value, depth - 1) for value in inner)


def _facts_of_term(term: Any) -> robot.Facts:
    """The gains are the actuators': the simulation's own are 0 where torques are computed."""
    names = list(term._joint_names)
    facts = {"joint_names": names} | robot.of_targets(term._offset, term._scale, len(names))
    for gain in ("stiffness", "damping"):
        known: dict[str, float] = {}
        for actuator in term._asset.actuators.values():
            if (values := getattr(actuator, gain, None)) is not None:
                known |= zip(actuator.joint_names, robot.numbers(values), strict=True)
        if known.keys() >= set(names):
            facts[gain] = [known[name] for name in names]
    return facts


class IsaacLab(PresentedEnv):
    def __init__(self, env: Any) -> None:
        self.env = env
        mode = "same_step" if env.cfg.compute_final_obs else "no_final_obs"
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space, mode)
        self.device, self.max_episode_steps = env.device, env.max_episode_length
        self.render_mode = env.render_mode
        self.metadata["render_fps"] = 1 / env.step_dt
        _open_envs.add(self)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, extras = self.env.reset(seed=seed)
        self.env.episode_length_buf[:] = 0  # some tasks cut the first episodes short, at random
        self._take_news(extras)
        return obs, {}

    def step(self, actions: Any) -> Any:
        obs, rewards, terminated, truncated, extras = self.env.step(actions)
        if self.env.cfg.is_finite_horizon:
            terminated = terminated | truncated
        return obs, rewards, terminated, truncated, self._take_news(extras)

    def set_step_count(self, steps: int) -> None:
        self.env.common_step_counter = steps

    def robot_facts(self) -> robot.Facts:
        terms = map(_facts_of_term, robot.position_terms(self.env))
        return {"control_period": self.env.step_dt} | robot.joined(terms)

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
