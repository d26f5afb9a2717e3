"""What this machine offers for native code."""

import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

NICENESS = 10  # about a tenth of a core that another process wants

Result = TypeVar("Result")


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def cpu_flags() -> set[str]:
    """Its instruction sets as Linux names them, or elsewhere the name of the platform."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return set(next((x for x in lines if x.startswith(("flags", "Features"))), "").split())
    return {platform.platform()}


def at_low_priority(work: Callable[[], Result]) -> Result:
    """On a thread of its own, since one that has lowered its priority may not raise it again."""
    if sys.platform != "linux":  # elsewhere, a priority is the whole process's
        return work()
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(NICENESS,)) as thread:
        return thread.submit(work).result()
