"""The libraries that have an adapter. This module imports none of them."""

import contextlib
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from collectors.errors import UnusableEnvError


@dataclass(frozen=True)
class Library:
    title: str
    module: str
    distribution: str
    versions: tuple[str, ...]  # those whose contract we know; the first is the one to install
    actor_group: str | None = None  # top-level keys of the observation
    critic_groups: tuple[str, ...] = ()  # a task has at most one of them
    one_per_process: bool = False
    renders: bool = True

    def require_installed(self) -> None:
        from packaging.specifiers import SpecifierSet

        install = f"pip install '{self.distribution}{self.versions[0]}'"
        if find_spec(self.module) is None:
            raise UnusableEnvError(f"env.library needs {self.title}, which is missing: {install}")
        with contextlib.suppress(metadata.PackageNotFoundError):  # a checkout on the path has none
            found = metadata.version(self.distribution)
            if not any(
                SpecifierSet(one, prereleases=True).contains(found) for one in self.versions
            ):
                raise UnusableEnvError(
                    f"{self.title} {found} is installed. How that version ends and resets episodes "
                    f"is not known, and a wrong guess would corrupt the data: {install}. Or build "
                    "the env in a function of your own, and use env.vectorization=native"
                )


LIBRARIES = {
    "envpool": Library(
        "EnvPool", "envpool", "envpool", (">=1.2,<2",), "actor", ("critic", "privileged_state")
    ),
    "maniskill": Library("ManiSkill", "mani_skill", "mani_skill", (">=3.0.1,<4",)),
    # Installed from a clone, 3.0 calls itself 28. Version 2 pins an older torch than we need.
    "isaaclab": Library(
        "Isaac Lab",
        "isaaclab",
        "isaaclab",
        (">=3,<4", "==28.*"),
        "policy",
        ("critic",),
        one_per_process=True,
        renders=False,
    ),
    "mjlab": Library("mjlab", "mjlab", "mjlab", (">=1.6,<2",), "actor", ("critic",)),
    "playground": Library(
        "MuJoCo Playground",
        "mujoco_playground",
        "playground",
        (">=0.2,<0.3",),
        "state",
        ("privileged_state",),
    ),
}


def build_task(
    library: str,
    env_id: str,
    num_envs: int,
    seed: int,
    max_episode_steps: int | None = None,
    runs_gpu: int | None = None,
    **kwargs: Any,
) -> Any:
    from collectors.envs.simulators.task import Task

    task = Task(LIBRARIES[library].title, env_id, num_envs, seed, max_episode_steps, runs_gpu)
    env = import_module(f"{__package__}.{library}").build(task, **kwargs)
    if env.num_envs != num_envs:
        env.close()
        raise UnusableEnvError(
            f"env.num_envs asks for {num_envs} envs, but {task.library} built {env.num_envs}. Set "
            f"env.num_envs={env.num_envs}, or remove what fixes the count in the task or env.kwargs"
        )
    return env
