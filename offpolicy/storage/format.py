"""The format of a stored policy or checkpoint.

A file is written by `torch.save` and holds only tensors and plain data. Version 2 adds `config`,
the text of the run's config.yaml, which in a file of version 1 reads as None. It also lets `run`
hold an unfinished evaluation, the records that wait for it, and the state of demonstrations; and a
learner hold the rewards' statistics by octave. Version 3 marks the episodes in which a person
helped, stamps the demonstrations' sources, and keeps the envs' own states. It adds `robot`, what
the simulator told of it; `stages`, their marks by setting; and `env_spaces`, the spaces before
those. `migrations.py` has what else differs.
"""

import copy
import io
import pickle
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from collectors.envs.spaces import Spaces
from learners.interface import Learner
from offpolicy.config.schema import Config
from offpolicy.errors import ConfigError, machine_fault
from offpolicy.storage.migrations import migrated
from offpolicy.storage.resume_rules import stored_form

FORMAT, FORMAT_VERSION = "offpolicy checkpoint", 3


class DamagedFileError(ConfigError):
    pass


def policy_content(
    config: Config, learner: Learner, spaces: Spaces, env: dict[str, Any]
) -> dict[str, Any]:
    """Enough to act. It is a copy, which later updates leave alone."""
    return env | {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "algo": config.algo.name,
        "config": stored_form(config),
        "spaces": spaces.to_plain(),
        "settings": asdict(learner.settings),
        "policy": copy.deepcopy(learner.policy().state_dict()),
    }


def encode(content: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def unreadable(path: Path, cause: BaseException) -> ConfigError:
    return ConfigError(
        f"{path} cannot be read ({str(cause) or 'out of memory'}). The file may well be sound, so "
        "nothing was changed. Check the disk and the free memory, and try again"
    )


def read_stored(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if "policy.pth" in archive.namelist():
                raise ConfigError(
                    f"{path} is Stable-Baselines3's, and such files are not supported. Record its "
                    "policy's episodes, and give those as demos.path"
                )
            if archive.testzip() is not None:  # torch writes the checksums but never reads them
                raise DamagedFileError(f"{path} fails its checksum")
        content = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except ConfigError:
        raise
    except Exception as error:  # a damaged archive can fail in any layer
        if fault := machine_fault(error):
            raise unreadable(path, fault) from error
        if isinstance(error, pickle.UnpicklingError):
            raise DamagedFileError(f"{path} holds more than tensors and plain data") from None
        raise DamagedFileError(
            f"{path} is damaged, or is no file of offpolicy's ({error})"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DamagedFileError(f"{path} is not a file that offpolicy stored")
    if content["version"] > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {content['version']}, which is newer than this offpolicy "
            f"reads ({FORMAT_VERSION}). Upgrade offpolicy"
        )
    return migrated(content)
