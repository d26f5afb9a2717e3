"""A run's folder: its lock, its config and its summary."""

import contextlib
import fcntl
import itertools
import json
import os
import platform
import re
import shutil
import time
import weakref
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO, Literal

from offpolicy.atomic import PARTIAL_SUFFIX, atomic_write
from offpolicy.config.schema import Config
from offpolicy.console import command_line, warn
from offpolicy.errors import ConfigError
from offpolicy.version import __version__

CONFIG, SUMMARY, METRICS, TRACE, LOCK = (
    "config.yaml", "summary.json", "metrics.jsonl", "trace.json", ".lock",
)  # fmt: skip
CHECKPOINTS, STATE, REPLAY, BEST = "checkpoints", "state.pt", "replay.npz", "best.pt"

PRESETS = "presets.json"
SAVED = ".saved"  # made with the first checkpoint, to tell lost ones from none
RUN_ENTRIES = (CONFIG, SUMMARY, METRICS, CHECKPOINTS)
FORMAT_VERSION = 1


_locks: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


@cache  # reading them takes longer than a block of small updates
def versions() -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("torch", "gymnasium", "numpy")}
    return {"offpolicy": __version__, "python": platform.python_version(), **found}


@dataclass
class Summary:
    run_dir: Path
    status: Literal["running", "finished", "interrupted", "failed"] = "running"
    # total_steps, stop_return, max_seconds, on_metrics, a signal's name, or what went wrong
    reason: str | None = None
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    eval_return: float | None = None
    versions: dict[str, str] = field(default_factory=lambda: dict(versions()))

    def write(self, durable: bool = True) -> None:
        content = asdict(self) | {"format_version": FORMAT_VERSION}
        del content["run_dir"]  # the folder may be moved
        with atomic_write(self.run_dir / SUMMARY, durable) as file:
            file.write(json.dumps(content, indent=2).encode() + b"\n")

    @staticmethod
    def read(run_dir: Path) -> "Summary | None":
        try:
            content = json.loads((run_dir / SUMMARY).read_bytes())
            version = content["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            return None  # the checkpoints hold all that resuming needs
        if version > FORMAT_VERSION:
            raise ConfigError(f"{run_dir} was written by a newer offpolicy; upgrade to open it")
        names = {member.name for member in fields(Summary)}
        return Summary(run_dir, **{name: content[name] for name in names & content.keys()})


class RunFolder:
    """Holds the folder's lock until it is closed. The kernel frees a dead run's lock."""

    def __init__(self, config: Config) -> None:
        try:
            self._made = _missing_folders(Path(config.run_dir or "runs"))
            self.path = Path(config.run_dir) if config.run_dir else _new_folder(config)
            self._made = self._made if config.run_dir else [self.path, *self._made]
            # An env may change the working directory while another thread writes here.
            self.given_path, self.path = self.path, self.path.absolute()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / LOCK).open("ab")
            _locks.add(self._lock)
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise ConfigError(
                f"run_dir {config.run_dir or 'runs'} cannot be written ({error.strerror}); "
                "choose another"
            ) from None
        try:
            self._take_lock()
            self.is_new = not any((self.path / name).exists() for name in RUN_ENTRIES)
            self.is_blank = is_blank(self.path)
            if not (self.is_blank or config.resume):
                raise ConfigError(
                    f"{self.given_path} already holds a run, which is never overwritten. Continue "
                    f"it with `{command_line('resume', self.given_path)}` or resume=true, or "
                    "choose another run_dir"
                )
        except BaseException:
            self.close()
            raise
        for pattern in (f".*{PARTIAL_SUFFIX}", f"checkpoints/.*{PARTIAL_SUFFIX}"):
            for leftover in [] if self.is_new else self.path.glob(pattern):
                _remove(leftover)

    @property
    def held(self) -> Path:
        """On Linux it leads to this very folder, even if that is moved and its name used again."""
        link = Path(f"/proc/{os.getpid()}/fd/{self._descriptor}")
        return link if link.exists() else self.path

    @property
    def name(self) -> Path:
        """As the user gave it, unless it has been moved."""
        now = self.held.resolve()
        return self.given_path if now == self.path.resolve() else now

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"{self.path} is in use by a run that is still alive; stop that one first, or "
                "choose another run_dir"
            ) from None
        except OSError as error:  # some cluster file systems have no locks
            warn(f"{self.path} cannot be locked ({error.strerror}); start only one run in it")

    def write(self, name: str, text: str) -> None:
        with atomic_write(self.held / name) as file:
            file.write(text.encode())

    def discard(self, own_files: list[Path]) -> None:
        """Take back a new run that was refused, so that the corrected command can use the name."""
        events = self.held.glob(f"events.out.tfevents.*.{os.getpid()}")
        for path in [
            *own_files,
            *events,
            *(self.held / name for name in (*RUN_ENTRIES, PRESETS, LOCK)),
        ]:
            _remove(path)
        for folder in self._made:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def close(self) -> None:
        self._lock.close()
        os.close(self._descriptor)


def is_blank(run_dir: Path) -> bool:
    """Whether a run may start here afresh: there is none, or one that never stored a step."""
    summary, metrics = Summary.read(run_dir), run_dir / METRICS
    if summary is None and not (run_dir / PRESETS).exists():  # a config.yaml may be the user's own
        return not any((run_dir / name).exists() for name in RUN_ENTRIES)
    stepped = (summary and summary.env_steps) or (metrics.exists() and metrics.stat().st_size)
    return not (stepped or (run_dir / SAVED).exists() or any(run_dir.glob(f"{CHECKPOINTS}/[!.]*")))


def enclosing_run(path: Path) -> Path | None:
    """The folder of the run that this is, or to which this checkpoint or its file belongs."""
    path = path.expanduser().absolute()
    if os.path.isfile(path / CONFIG):
        return path
    runs = (folder.parent for folder in path.parents[:2] if folder.name == CHECKPOINTS)
    return next((folder for folder in runs if os.path.isfile(folder / CONFIG)), None)


def set_aside_records(run_dir: Path) -> None:
    """A run that starts again, for want of a checkpoint, keeps what its earlier start recorded."""
    paths = (run_dir / METRICS, run_dir / CHECKPOINTS / BEST)
    if records := [path for path in paths if path.exists() and path.stat().st_size]:
        folders = (run_dir / f"earlier-start-{number}" for number in itertools.count(1))
        (folder := next(one for one in folders if not one.exists())).mkdir()
        for path in records:
            path.rename(folder / path.name)
        warn(
            f"there is no checkpoint, so the run starts again; its earlier records are in {folder}"
        )


def checkpoint_folders(run_dir: Path) -> list[Path]:
    """The newest first. A folder gets such a name only once it is whole."""
    folders = (run_dir / CHECKPOINTS).glob("*")
    named = [path for path in folders if re.fullmatch(r"[0-9]+-step-[0-9]+", path.name)]
    return sorted(named, key=checkpoint_number, reverse=True)


def checkpoint_number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def nearest_folder(path: Path) -> Path:
    """The path itself, or the closest one above it that exists."""
    return next(one for one in (path, *path.absolute().parents) if one.exists())


def _missing_folders(path: Path) -> list[Path]:
    return [folder for folder in (path, *path.parents) if not folder.exists()]


def _new_folder(config: Config) -> Path:
    env, algo = (
        re.sub(r"[^\w.-]+", "-", name.rpartition(":")[2])
        for name in (config.env.id or "custom", config.algo.name)
    )
    stem = f"{env}__{algo}__{config.seed}__{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _close_locks() -> None:
    """A process that an env forks may outlive the run, and must not keep its folder locked."""
    for lock in _locks:
        lock.close()


os.register_at_fork(after_in_child=_close_locks)
