"""Where compiled steps are kept, and how a damaged or outdated one is told from a good one."""

import hashlib
import os
from dataclasses import asdict
from pathlib import Path

import torch

from learners.acceleration.graph import Steppable, batch_like, batch_tensors, step_variants
from learners.acceleration.machine import cpu_flags
from learners.interface import Batch
from learners.settings import Role, names_with

SOURCES = Path(__file__).parent.parent
CHECKSUM = "checksum"


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("OFFPOLICY_CACHE") or Path(home) / "offpolicy")


def entry_for(learner: Steppable, batch: Batch, threaded: bool, fingerprint: str) -> Path:
    """Its name is a digest of all that a library depends on: code, shapes, settings and the CPU."""
    outside = names_with(Role.TENSOR, Role.HOST, Role.ACTING)
    settings = {name: x for name, x in asdict(learner.settings).items() if name not in outside}
    tensors = batch_like(batch, [(x.shape, x.dtype) for x in batch_tensors(batch)])
    sides = (learner.spaces.actor, learner.spaces.critic, learner.spaces.action_dim)
    facts = (type(learner), learner, settings, sides, tensors, step_variants(learner), threaded)
    # A home folder may be shared by machines whose CPUs have different instructions.
    code = (torch.__version__, _digest(SOURCES, "*.py"), _digest(SOURCES, "*.cpp"), fingerprint)
    described = repr((facts, code, sorted(cpu_flags())))
    return cache_root() / hashlib.sha256(described.encode()).hexdigest()[:32]


def seal(entry: Path) -> None:
    (entry / CHECKSUM).write_text(_digest(entry, "actor_*/*"))


def is_whole(entry: Path) -> bool:
    """A power cut or a full disk can leave empty files, and loading half a library can crash."""
    try:
        return (entry / CHECKSUM).read_bytes() == _digest(entry, "actor_*/*").encode()
    except OSError:
        return False


def _digest(folder: Path, pattern: str) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob(pattern))):
        digest.update(path.read_bytes())
    return digest.hexdigest()
