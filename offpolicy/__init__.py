"""SAC and TD3 in PyTorch, around one replay buffer in shared memory."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from offpolicy.version import __version__ as __version__

if TYPE_CHECKING:
    from collectors.rollout import RolloutBuffer
    from collectors.shmem.vector_env import ShmemVectorEnv
    from collectors.stages.encoders import load_features
    from learners.losses.targets import bootstrap_mask
    from learners.sac import SAC
    from learners.td3 import TD3
    from offpolicy.errors import ConfigError, TrainingError
    from offpolicy.policies.api import load_policy
    from offpolicy.replay.buffer import ReplayBuffer
    from offpolicy.replay.rollout_ring import RolloutRingBuffer
    from offpolicy.training.api import train

__all__ = [
    "SAC",
    "TD3",
    "ConfigError",
    "ReplayBuffer",
    "RolloutBuffer",
    "RolloutRingBuffer",
    "ShmemVectorEnv",
    "TrainingError",
    "bootstrap_mask",
    "load_features",
    "load_policy",
    "train",
]

# Loaded on first use, so that the buffer comes without Gymnasium and `--help` without torch.
_MODULES = {
    "ConfigError": "offpolicy.errors",
    "ReplayBuffer": "offpolicy.replay.buffer",
    "RolloutBuffer": "collectors.rollout",
    "RolloutRingBuffer": "offpolicy.replay.rollout_ring",
    "SAC": "learners.sac",
    "ShmemVectorEnv": "collectors.shmem.vector_env",
    "TD3": "learners.td3",
    "TrainingError": "offpolicy.errors",
    "bootstrap_mask": "learners.losses.targets",
    "load_features": "collectors.stages.encoders",
    "load_policy": "offpolicy.policies.api",
    "train": "offpolicy.training.api",
}


def _require_our_packages() -> None:
    for name in ("collectors", "learners"):
        origin = (spec := find_spec(name)) and spec.origin
        ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), name, "__init__.py")
        if origin and os.path.realpath(origin) != os.path.realpath(ours):
            raise ImportError(
                f"{origin} hides offpolicy's own package {name}. Rename that module or folder, or "
                "move it into a package of yours"
            )


_require_our_packages()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
