"""MuJoCo Playground. A task is one env as pure JAX functions, which are batched here.

Its own wrappers lose the last observation, and send each env back to the same start every time.
"""

import os
from collections.abc import Mapping
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the learner shares the GPU

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from mujoco_playground import registry

from collectors.envs import robot
from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import Task, numbers_in
from collectors.errors import UnusableEnvError
from collectors.support.machine import one_at_a_time
from collectors.support.tree import dotted, leaves


def build(task: Task, render_mode: str | None = None, **fields: Any) -> "Playground":
    name = task.name_among(lambda: registry.ALL_ENVS)
    config = registry.get_default_config(name)
    if jax.default_backend() == "cpu":  # its default, Warp, is made for GPUs
        config.impl = "jax"
    elif task.gpu is not None:
        jax.config.update("jax_default_device", jax.devices()[task.gpu])
    if "JAX_DEFAULT_MATMUL_PRECISION" not in os.environ:  # as its README asks, against TF32
        jax.config.update("jax_default_matmul_precision", "highest")
    changes = _contact_buffers(config, task.num_envs) | {dotted(*at): x for at, x in leaves(fields)}
    try:
        config.lock().update_from_flattened_dict(changes)
    except (KeyError, TypeError) as error:
        raise UnusableEnvError(f"env.kwargs does not fit the task's config: {error}") from None
    with one_at_a_time("playground"):  # the first use clones the robots' models
        env = registry.load(name, config, changes)  # again, since some tasks reset their config
    steps = task.max_episode_steps or -(-config.episode_length // config.action_repeat)
    return Playground(env, task, steps, config.action_repeat, render_mode)


def _contact_buffers(config: Any, num_envs: int) -> dict[str, int]:
    """They hold the contacts of all envs together, and Warp drops what does not fit.

    A task sizes them for 1,024 to 8,192 envs, and none that says so allows over 32 for each.
    """
    sizes = {name: getattr(config, name, None) for name in ("naconmax", "naccdmax")}
    needed = {
        name: int(num_envs * max(size / 8192, min(size / 1024, 32)))
        for name, size in sizes.items()
        if size
    }
    return {name: size for name, size in needed.items() if size > getattr(config, name)}


class Playground(PresentedEnv):
    def __init__(
        self, env: Any, task: Task, steps: int, repeat: int, rendering: str | None
    ) -> None:
        sizes = env.observation_size
        groups = (
            {key: _box(size) for key, size in sizes.items()} if isinstance(sizes, Mapping) else {}
        )
        actions = gym.spaces.Box(-1, 1, (env.action_size,))
        observations = gym.spaces.Dict(groups) if groups else _box(sizes)
        super().__init__(task.num_envs, observations, actions, "same_step")
        self._env, self._repeat, self.max_episode_steps = env, repeat, steps
        self._key = jax.random.PRNGKey(task.seed)
        self.device = (task.device or "cuda") if jax.default_backend() == "gpu" else "cpu"
        self.render_mode = rendering if rendering == "rgb_array" else None
        self.metadata["render_fps"] = 1 / (env.dt * repeat)
        self._begin, self._advance = jax.jit(self._begin_all), jax.jit(self._advance_all)
        self._replace = jax.jit(self._replace_ended)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        key = self._key if seed is None else jax.random.PRNGKey(seed)
        self._key, self._state = self._begin(key)
        self._lengths, self._used = jnp.zeros(self.num_envs, jnp.int32), self.num_envs
        return self._for_run(self._state.obs), {}

    def step(self, actions: Any) -> Any:
        actions = actions if isinstance(actions, np.ndarray) else jnp.from_dlpack(actions)
        last, self._lengths, rewards, terminated, ended = self._advance(
            self._state, self._lengths, actions
        )
        self._state, info = last, {FIGURES: numbers_in(last.metrics)}
        if (ends := np.asarray(ended)).any():
            rows, info["final_obs"] = self._draw_starts(ends), last.obs
            self._state = self._replace(ended, self._starts, rows, last)
        return self._for_run((self._state.obs, rewards, terminated, ended, info))

    def robot_facts(self) -> robot.Facts:
        env = self._env
        facts: robot.Facts = {"control_period": env.dt * self._repeat}
        # Only these tasks are known to add their actions to the default pose.
        if type(env).__module__.endswith(".joystick") and hasattr(env, "_default_pose"):
            facts |= robot.of_actuators(env.mj_model)
            pose = np.asarray(env._default_pose)
            facts |= robot.of_targets(pose, env._config.action_scale, env.action_size)
        return facts

    def render(self) -> Any:
        first = jax.tree.map(lambda x: x[0] if self._has_rows(x) else x, self._state)
        return self._env.render(first)

    def _draw_starts(self, ended: np.ndarray) -> np.ndarray:
        """For each env that ended, a row of `_starts` that no episode has had.

        Only all envs can be reset at once, so the starts that are left over serve later steps.
        """
        if self._used + ended.sum() > self.num_envs:
            (self._key, self._starts), self._used = self._begin(self._key), 0
        rows = self._used + ended.cumsum() - 1
        self._used += ended.sum()
        return rows.clip(min=0)

    def _begin_all(self, key: Any) -> Any:
        keys = jax.random.split(key, self.num_envs + 1)
        return keys[0], jax.vmap(self._env.reset)(keys[1:])

    def _advance_all(self, state: Any, lengths: Any, actions: Any) -> Any:
        rewards, terminated = 0.0, jnp.zeros(self.num_envs, bool)
        for _ in range(self._repeat):
            state = jax.vmap(self._env.step)(state, actions)
            rewards += jnp.where(terminated, 0.0, state.reward)
            terminated |= state.done != 0
        ended = terminated | (lengths + 1 >= self.max_episode_steps)
        return state, jnp.where(ended, 0, lengths + 1), rewards, terminated, ended

    def _replace_ended(self, ended: Any, starts: Any, rows: Any, state: Any) -> Any:
        def choose(new: Any, old: Any) -> Any:
            if not self._has_rows(old):
                return old
            return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new[rows], old)

        return jax.tree.map(choose, starts, state)

    def _has_rows(self, array: Any) -> bool:
        """Warp keeps some arrays, such as the contacts, for all envs together."""
        return array.shape[:1] == (self.num_envs,)

    def _for_run(self, tree: Any) -> Any:
        if self.device == "cpu":
            return jax.tree.map(np.asarray, tree)
        import torch

        return jax.tree.map(torch.from_dlpack, tree)


def _box(size: int | tuple[int, ...]) -> gym.Space[Any]:
    return gym.spaces.Box(-np.inf, np.inf, size if isinstance(size, tuple) else (size,))
