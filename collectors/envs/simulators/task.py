"""What an adapter is asked to build, and the work that several adapters share."""

import difflib
import numbers
from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from collectors.envs.lookup import import_user_module
from collectors.errors import UnusableEnvError


@dataclass(frozen=True)
class Task:
    library: str
    env_id: str  # `Name`, or `module:Name` for a module that registers it
    num_envs: int
    seed: int
    max_episode_steps: int | None
    gpu: int | None = None  # if the run names one

    @property
    def device(self) -> str | None:
        return None if self.gpu is None else f"cuda:{self.gpu}"

    def name_among(self, registered: Callable[[], Collection[str]]) -> str:
        module, _, name = self.env_id.rpartition(":")
        if module:
            import_user_module(module, "env.id")
        if name not in (known := registered()):
            close = difflib.get_close_matches(name, known, 3, cutoff=0)
            raise UnusableEnvError(
                f"env.id is {self.env_id!r}, which is no task of {self.library}. The closest are "
                f"{', '.join(close)}; for a task of your own, write module:Name"
            )
        return name


def override(config: Any, values: Mapping[str, Any], where: str = "env.kwargs") -> None:
    """Set fields of a task's nested config, which is made of objects and dicts."""
    for name, value in values.items():
        fields = config if isinstance(config, MutableMapping) else vars(config)
        if name not in fields:
            close = ", ".join(difflib.get_close_matches(name, fields, 3, cutoff=0))
            raise UnusableEnvError(
                f"{where}.{name} is no field of the task's config. The closest are {close}"
            )
        old = fields[name]
        if isinstance(value, Mapping) and (isinstance(old, Mapping) or hasattr(old, "__dict__")):
            override(old, value, f"{where}.{name}")
        else:
            fields[name] = tuple(value) if (type(old), type(value)) == (tuple, list) else value


def seconds_for(steps: int, step_seconds: float) -> float:
    """An episode's duration, for a library that rounds it up to whole steps."""
    return (steps - 0.5) * step_seconds


def numbers_in(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are one number, or one for each env."""
    return {
        name: value
        for name, value in entries.items()
        if isinstance(value, numbers.Real)
        or (getattr(value, "ndim", 2) <= 1 and getattr(value.dtype, "kind", "f") in "biuf")
    }


def hold_final_rewards(curriculum: Any) -> None:
    """A curriculum that changes a reward's weight is set to its last stage from the start.

    Otherwise the replay would hold rows that were paid by different rules, and the best policy
    would be one that was scored by the mildest.
    """
    terms = curriculum if isinstance(curriculum, Mapping) else getattr(curriculum, "__dict__", {})
    for params in (getattr(term, "params", {}) for term in terms.values()):
        if {"reward_name", "stages"} <= params.keys():  # mjlab's
            params["stages"] = [stage | {"step": 0} for stage in params["stages"]]
        elif {"term_name", "weight", "num_steps"} <= params.keys():  # Isaac Lab's
            params["num_steps"] = -1
