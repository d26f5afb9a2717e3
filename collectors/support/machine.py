"""The cores and memory that this process may really use, container limits included."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The CPUs of the affinity mask, or the container's quota if that is less."""
    cores = float(len(allowed_cpus()))
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder / "cpu.max")
        quota += _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        if len(quota) == 2:  # an unlimited quota reads "max" or -1
            cores = min(cores, quota[0] / quota[1])
    return max(1, int(cores))


def available_memory() -> int:
    available: int = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory"):
        for limit_file, usage_file in (
            ("memory.max", "memory.current"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ):
            for limit in _numbers(folder / limit_file):
                used = sum(_numbers(folder / usage_file)) - _file_cache(folder)
                available = min(available, limit - max(used, 0))
    return max(available, 0)


def resident_memory() -> int:
    return int(psutil.Process().memory_info().rss)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 2 and version 1."""
    yield from (CGROUP_ROOT, CGROUP_ROOT / controller)
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / folder


def _file_cache(folder: Path) -> int:
    """Cached file pages count as used, but the kernel gives them back on demand."""
    entries = dict(line.split()[:2] for line in _text(folder / "memory.stat").splitlines())
    names = ("active_file", "inactive_file")
    return sum(int(entries.get(f"total_{name}", entries.get(name, 0))) for name in names)


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def round_down(rows: int) -> int:
    """Two digits, and a margin, since what is free changes from moment to moment."""
    rows = max(int(rows * 0.95), 0)
    unit = 10 ** max(len(str(rows)) - 2, 0)
    return rows // unit * unit


@contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """Among this user's processes, for a library that sets up files on its first use."""
    with Path(tempfile.gettempdir(), f"offpolicy-{name}-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
