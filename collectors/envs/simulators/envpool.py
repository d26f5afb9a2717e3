"""EnvPool. It resets in the step after an ending, and so shows every final observation."""

from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import envpool

from collectors.envs import robot
from collectors.envs.batched.base import PresentedEnv
from collectors.envs.infos import FIGURES
from collectors.envs.simulators.task import Task, numbers_in
from collectors.errors import UnusableEnvError
from collectors.support.machine import resident_memory

BOOKKEEPING = ("env_id", "elapsed_step")
FEW = 2
MODELS = "mujoco/playground/assets/mujoco_playground/_src/locomotion"
FLAT = "scene_mjx_feetonly_flat_terrain.xml"
# The tasks that add their actions to a default pose: each one's model, and that pose's keyframe.
JOYSTICK_TASKS = {
    "Go1Joystick": (f"go1/xmls/{FLAT}", "home"),
    "T1Joystick": (f"t1/xmls/{FLAT}", "home"),
    "G1Joystick": (f"g1/xmls/{FLAT}", "knees_bent"),
    "ApolloJoystick": (f"apollo/xmls/{FLAT}", "knees_bent"),
    "BerkeleyHumanoidJoystick": (f"berkeley_humanoid/xmls/{FLAT}", "home"),
    "SpotFlatTerrainJoystick": (f"spot/xmls/{FLAT}", "home"),
    "Op3Joystick": ("op3/xmls/scene_mjx_feetonly.xml", "stand_bent_knees"),
}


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
        few = min(task.num_envs, FEW)
        make = partial(envpool.make_gymnasium, name, **self._kwargs | {"num_envs": few})
        self._pool = pool = make()
        if task.num_envs > few:  # the first pool also took what a process needs only once
            before = resident_memory()
            with closing(make()):
                self.bytes_per_env = max(resident_memory() - before, 0) // len(pool)
        count = task.num_envs if len(pool) == few else len(pool)  # a task may fix it
        super().__init__(count, pool.observation_space, pool.action_space, "next_step")
        self.max_episode_steps = pool.config["max_episode_steps"]
        self.render_mode = kwargs.get("render_mode")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None or len(self._pool) != self.num_envs:
            self._pool.close()
            del self._pool  # or both would take their memory at once
            self._kwargs |= {} if seed is None else {"seed": seed}
            self._pool = envpool.make_gymnasium(self._name, **self._kwargs)
        obs, info = self._pool.reset(options=options)
        self._logged = [name for name in numbers_in(info) if name not in BOOKKEEPING]
        return obs, info

    def step(self, actions: Any) -> Any:
        *result, info = self._pool.step(actions)
        info[FIGURES] = {name: info[name] for name in self._logged}
        return *result, info

    def robot_facts(self) -> robot.Facts:
        config = self._pool.config
        facts: robot.Facts = {"control_period": config["ctrl_dt"]} if "ctrl_dt" in config else {}
        for task, (file, pose) in JOYSTICK_TASKS.items():
            if config.get("task_name", "").startswith(task) and find_spec("mujoco"):
                facts |= _joints(Path(config["base_path"], MODELS, file), pose, config)
        return facts

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_pool"):  # older Gymnasium also closes an env whose constructor raised
            self._pool.close()


def _joints(file: Path, pose: str, config: dict[str, Any]) -> robot.Facts:
    import mujoco

    spec = mujoco.MjSpec.from_file(str(file))
    for shape in (
        [one for one in spec.geoms if one.meshname] + spec.pairs + spec.sensors + spec.meshes
    ):
        spec.delete(shape)  # they are slow to load, and have no say in this
    model = spec.compile()
    if "kp" in config:  # as the task does
        model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1] = config["kp"], -config["kp"]
        model.dof_damping[6:] = config["kd"]
    targets = robot.of_targets(model.keyframe(pose).qpos[7:], config["action_scale"], model.nu)
    return robot.of_actuators(model) | targets
