"""The format of a stored policy or checkpoint, and how a run's newest whole one is found.

A file is written by `torch.save` and holds only tensors and plain data.
"""

import io
import pickle
import re
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from collectors.envs.spaces import Spaces
from learners.interface import Learner
from offpolicy.console import warn
from offpolicy.errors import ConfigError

FORMAT, FORMAT_VERSION = "offpolicy checkpoint", 1
CHECKPOINTS, STATE, REPLAY, BEST = "checkpoints", "state.pt", "replay.npz", "best.pt"


class DamagedFileError(ConfigError):
    pass


def encode(name: str, learner: Learner, spaces: Spaces, /, **more: Any) -> bytes:
    """Enough to act, plus whatever else is given."""
    content = {"format": FORMAT, "version": FORMAT_VERSION, "algo": name}
    content |= {"spaces": spaces.to_plain(), "settings": asdict(learner.settings)}
    file = io.BytesIO()
    torch.save(content | {"policy": learner.policy().state_dict()} | more, file)
    return file.getvalue()


def read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch writes the checksums but never reads them
                raise DamagedFileError(f"{path} fails its checksum")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except DamagedFileError:
        raise
    except pickle.UnpicklingError:
        raise DamagedFileError(f"{path} holds more than tensors and plain data") from None
    except Exception as error:  # a damaged archive can fail in any layer
        raise DamagedFileError(f"{path} is damaged ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DamagedFileError(f"{path} is not a file that offpolicy stored")
    if content["version"] > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {content['version']}, which is newer than this offpolicy "
            f"reads ({FORMAT_VERSION}). Upgrade offpolicy"
        )
    return content


def checkpoint_folders(run_dir: Path) -> list[Path]:
    """The newest first. A folder gets such a name only once it is whole."""
    folders = (run_dir / CHECKPOINTS).glob("*")
    named = [path for path in folders if re.fullmatch(r"[0-9]+-step-[0-9]+", path.name)]
    return sorted(named, key=checkpoint_number, reverse=True)


def checkpoint_number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def readable_checkpoints(run_dir: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder in checkpoint_folders(run_dir):
        try:
            yield folder, read(folder / STATE)
        except DamagedFileError as error:
            warn(f"{error}; trying the checkpoint before it")


def find(path: Path, best: bool = False) -> dict[str, Any]:
    """Read a run's newest checkpoint or best policy, one checkpoint, or one file."""
    path = path.expanduser()
    if path.is_file() or (path / STATE).is_file():
        return read(path if path.is_file() else path / STATE)
    if not (path / CHECKPOINTS).is_dir():
        raise ConfigError(f"{path} is no run's folder, or that run has stored nothing yet")
    if best:
        if not (path / CHECKPOINTS / BEST).exists():
            raise ConfigError(f"{path} has no best policy, since it has not been evaluated")
        return read(path / CHECKPOINTS / BEST)
    for _, content in readable_checkpoints(path):
        return content
    hint = "; its best policy is there (--best)" if (path / CHECKPOINTS / BEST).exists() else ""
    raise ConfigError(f"{path} has no readable checkpoint{hint}")
