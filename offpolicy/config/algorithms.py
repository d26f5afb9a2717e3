"""What `algo.name` may name: one of ours, or a class of the user's."""

import inspect
from collections.abc import Mapping
from typing import Any

from offpolicy.errors import ConfigError

PAPER_POLICY_DELAY = {"sac": 1, "td3": 2}
BUILT_IN = tuple(PAPER_POLICY_DELAY)
# The schema's defaults are those of SAC's paper. These are TD3's (Fujimoto et al. 2018, 6.1).
TD3_DEFAULTS = {"algo.hidden": [400, 300], "algo.lr": 1e-3, "algo.batch_size": 100}
METHODS = ("update", "policy", "state_dict", "load_state_dict")


def users_learner(name: str, kwargs: Mapping[str, Any]) -> type:
    """Imports the module. Nothing in it is called unless it has the shape of a learner."""
    from collectors.envs.lookup import import_user_module
    from collectors.errors import UnusableEnvError

    module, _, attribute = name.partition(":")
    try:
        kind = getattr(import_user_module(module, "algo.name"), attribute, None)
    except UnusableEnvError as error:
        raise ConfigError(str(error)) from None
    if not isinstance(kind, type):
        raise ConfigError(f"algo.name is {name}, but {module} has no class {attribute}")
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
