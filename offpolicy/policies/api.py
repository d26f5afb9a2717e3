"""`load_policy`."""

import os
from pathlib import Path

from collectors.errors import UnusableEnvError
from offpolicy.errors import ConfigError
from offpolicy.policies.bases import load_base
from offpolicy.policies.trained import StagedPolicy, TrainedPolicy, trained_policy
from offpolicy.storage.checkpoints import find_stored


def load_policy(
    run_dir: str | os.PathLike[str], *, best: bool = False, seed: int | None = None
) -> TrainedPolicy | StagedPolicy:
    """The policy of a run's newest checkpoint, or its best one. The env is never built.

    `run_dir` may also be one checkpoint's folder. `seed` is for calls with `deterministic=False`.
    """
    try:
        return trained_policy(find_stored(Path(run_dir), best), seed, load_base)
    except UnusableEnvError as error:
        raise ConfigError(str(error)) from error
