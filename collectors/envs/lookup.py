"""Finds the envs and wrappers that a config names."""

import difflib
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from collectors.errors import UnusableEnvError
from collectors.support.isolation import EnvScope

# A module that changes the working directory as it is imported wants its envs to run there.
_import_directories: dict[str, str] = {}


def import_user_module(name: str, setting: str) -> Any:
    """Look in the working directory last, so that a file there cannot hide a package."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        with EnvScope():
            before, module = os.getcwd(), import_module(name)
            if os.getcwd() != before:
                _import_directories[name] = os.getcwd()
        return module
    except (Exception, SystemExit) as error:
        raise UnusableEnvError(
            f"{setting} names the module {name!r}, which cannot be imported ({error!r}). "
            "Install it, or run from the folder that holds it"
        ) from None


def enter_module(name: str) -> None:
    """Leave the process as importing the env's module would."""
    if name not in sys.modules:
        import_user_module(name, "env.id")
    if directory := _import_directories.get(name):
        os.chdir(directory)


def find_env(env_id: str) -> EnvSpec | Callable[..., Any]:
    """Read `Id`, `module:Id` or `module:function`."""
    module, _, name = env_id.rpartition(":")
    imported = import_user_module(module, "env.id") if module else None
    if name not in gym.registry:
        if callable(factory := getattr(imported, name, None)):
            return factory
        if imported and name.isidentifier():
            close = difflib.get_close_matches(name, dir(imported), 1)
            for known in close:
                raise UnusableEnvError(f"env.id: {module} has no {name}; did you mean {known}?")
        by_lower_case = {known.lower(): known for known in gym.registry}
        close = difflib.get_close_matches(name.lower(), by_lower_case, 8)
        if close:  # the newest version of the closest name
            stem = gym.registry[by_lower_case[close[0]]].name
            versions = [spec for spec in gym.registry.values() if spec.name == stem]
            hint = f"did you mean {max(versions, key=lambda spec: spec.version or 0).id}?"
        else:
            hint = "for an env of your own, write module:Id if it registers one, or module:function"
        raise UnusableEnvError(f"env.id is {env_id!r}, which is not registered; {hint}")
    return gym.registry[name]


class Wrapper(NamedTuple):
    create: Callable[..., Any]
    kwargs: Mapping[str, Any]
    is_bare: bool  # named without a module, and so one of Gymnasium's


def find_wrapper(entry: str | Mapping[str, Any], batched: bool = False) -> Wrapper:
    """Read `Name`, `module:Name` or `{module:Name: {argument: value}}`."""
    ((name, kwargs),) = entry.items() if isinstance(entry, Mapping) else [(entry, None)]
    module, _, attribute = name.replace(":", ".").rpartition(".")
    default = "gymnasium.wrappers" + ".vector" * (batched and attribute != "TimeLimit")
    source = import_user_module(module or default, "env.wrappers")
    if not callable(wrapper := getattr(source, attribute, None)):
        close = difflib.get_close_matches(attribute, dir(source), 1)
        hint = f"did you mean {close[0]}?" if close else "write module:Class"
        raise UnusableEnvError(f"env.wrappers: {source.__name__} has no {attribute!r}; {hint}")
    kwargs = kwargs or {}
    if not module:  # Gymnasium's insist on tuples, which a config cannot hold
        kwargs = {key: tuple(x) if isinstance(x, list) else x for key, x in kwargs.items()}
    return Wrapper(wrapper, kwargs, not module)
