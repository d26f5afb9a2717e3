"""EnvPool. It resets in the step after an ending, and so shows every final observation."""

from typing import Any

import envpool

from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import Task, numbers_in
from collectors.errors import UnusableEnvError

BOOKKEEPING = ("env_id", "elapsed_step")


def build(task: Task, **kwargs: Any) -> "EnvPool":
    if kwargs.get("batch_size") or kwargs.get("max_num_players", 1) > 1:
        raise UnusableEnvError(
            "with env.kwargs.batch_size or max_num_players, a step's rows are not one for each "
            "env; remove the setting"
        )
    if task.max_episode_steps:
        kwargs["max_episode_steps"] = task.max_episode_steps
    name = task.name_among(envpool.list_all_envs)
    return EnvPool(name, task, kwargs)


class EnvPool(PresentedEnv):
    """A pool takes its seed only when it is built, so a small one serves until the first reset."""

    def __init__(self, name: str, task: Task, kwargs: dict[str, Any]) -> None:
        self._name, self._kwargs = name, kwargs | {"num_envs": task.num_envs, "seed": task.seed}
        few = min(task.num_envs, 2)
        self._pool = pool = envpool.make_gymnasium(name, **self._kwargs | {"num_envs": few})
        count = task.num_envs if len(pool) == few else len(pool)  # a task may fix it
        super().__init__(count, pool.observation_space, pool.action_space, "next_step")
        self.max_episode_steps = pool.config["max_episode_steps"]
        self.render_mode = kwargs.get("render_mode")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None or len(self._pool) != self.num_envs:
            self._pool.close()
            self._kwargs |= {} if seed is None else {"seed": seed}
            self._pool = envpool.make_gymnasium(self._name, **self._kwargs)
        obs, info = self._pool.reset(options=options)
        self._logged = [name for name in numbers_in(info) if name not in BOOKKEEPING]
        return obs, info

    def step(self, actions: Any) -> Any:
        *result, info = self._pool.step(actions)
        info[FIGURES] = {name: info[name] for name in self._logged}
        return *result, info

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_pool"):  # older Gymnasium also closes an env whose constructor raised
            self._pool.close()
