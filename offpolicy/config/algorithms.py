"""What `algo.name`, `algo.network` and `algo.encoder` may name: ours, or a user's class."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from offpolicy.config.spelling import did_you_mean
from offpolicy.errors import ConfigError

PAPER_POLICY_DELAY = {"sac": 1, "td3": 2}
BUILT_IN = tuple(PAPER_POLICY_DELAY)
# The schema's defaults are those of SAC's paper. These are TD3's (Fujimoto et al. 2018, 6.1).
TD3_DEFAULTS = {"algo.hidden": [400, 300], "algo.lr": 1e-3, "algo.batch_size": 100}
METHODS = ("update", "policy", "state_dict", "load_state_dict")


def users_class(key: str, name: str) -> type:
    return _imported(key, name, "class", lambda value: isinstance(value, type))


def users_function(key: str, name: str) -> Any:
    return _imported(key, name, "function", callable)


def _imported(key: str, name: str, noun: str, fits: Callable[[object], bool]) -> Any:
    from collectors.envs.lookup import import_user_module
    from collectors.errors import UnusableEnvError

    module, _, attribute = name.partition(":")
    try:
        imported = import_user_module(module, key)
    except UnusableEnvError as error:
        raise ConfigError(str(error)) from None
    if not fits(found := getattr(imported, attribute, None)):
        hint = did_you_mean(attribute, [known for known, x in vars(imported).items() if fits(x)])
        raise ConfigError(f"{key} is {name}, but {module} has no {noun} {attribute}{hint}")
    return found


def require_torch_module(key: str, name: str) -> None:
    """A stored file may name anything, and only such a class will be called."""
    from torch import nn

    if not issubclass(users_class(key, name), nn.Module):
        raise ConfigError(f"{key} is {name}, which must be a subclass of torch.nn.Module")


def algorithm_of(kind: type) -> str | None:
    """Which of ours the class is a subclass of."""
    from learners.sac import SAC
    from learners.td3 import TD3

    return "sac" if issubclass(kind, SAC) else "td3" if issubclass(kind, TD3) else None


def users_learner(name: str, kwargs: Mapping[str, Any]) -> type:
    """Nothing in its module is called unless it has the shape of a learner."""
    kind, attribute = users_class("algo.name", name), name.partition(":")[2]
    if missing := [method for method in METHODS if not callable(getattr(kind, method, None))]:
        raise ConfigError(f"algo.name is {name}, which is no learner: add {', '.join(missing)}")
    try:
        inspect.signature(kind).bind("spaces", "settings", "device", **kwargs)
    except TypeError as error:
        raise ConfigError(
            f"{name} cannot be built as {attribute}(spaces, settings, device, **algo.kwargs): "
            f"{error}. Correct algo.kwargs or the class"
        ) from None
    return kind
