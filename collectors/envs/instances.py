"""What can be told from an env object itself: whether it is in use already, and its wrappers."""

import weakref
from collections.abc import Iterator
from typing import Any

from collectors.errors import UnusableEnvError

TIME_LIMIT_NAMES = ("max_episode_steps", "_max_episode_steps", "max_episode_length")

_holders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def claim(env: Any, holder: object) -> None:
    """Two holders would step one object, and each would store jumps that it never made."""
    if _holders.setdefault(_identity(env), holder) is not holder:
        raise UnusableEnvError(
            "the env's factory returned one object twice, as `lambda: env` does, and the run needs "
            "several envs. Build a new env in each call; or, if only one can exist, set "
            "env.single_instance=true"
        )


def release(env: Any) -> None:
    _holders.pop(_identity(env), None)


def layers(env: Any) -> Iterator[Any]:
    """The env's wrappers from the outside in, and then the env. A vector leads to its first env."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        members = getattr(env, "__dict__", {})
        inner = members.get("envs")
        env = inner[0] if isinstance(inner, list) and inner else members.get("env")


def every_layer(env: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """As `layers`, but of all a vector's envs. Each has a name that outlasts other wrappers."""
    for layer in layers(env):
        yield place + type(layer).__name__, layer
        if isinstance(members := getattr(layer, "__dict__", {}).get("envs"), list):
            for index, member in enumerate(members):
                yield from every_layer(member, f"{place}{index}.")
            return


def find_attribute(env: Any, name: str) -> Any:
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def time_limit(env: Any) -> int | None:
    """The shortest that the env or any of its wrappers declares."""
    found = (getattr(layer, name, None) for layer in layers(env) for name in TIME_LIMIT_NAMES)
    return min((limit for limit in found if isinstance(limit, int) and limit > 0), default=None)


def wrapper_names(env: Any) -> tuple[str, ...]:
    """Less any normalising wrapper whose statistics are frozen, which is then like any other."""
    moving = (
        layer
        for layer in layers(env)
        if getattr(layer, "__dict__", {}).get("_update_running_mean", True)
    )
    kinds = (kind for layer in moving for kind in type(layer).__mro__)
    return tuple(sorted({kind.__name__ for kind in kinds}))


def _identity(env: Any) -> int:
    return id(getattr(env, "unwrapped", env))
