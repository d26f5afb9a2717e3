"""What this machine offers for native code."""

import contextlib
import os
import platform
import shutil
import sys


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def cpu_flags() -> set[str]:
    """Its instruction sets as Linux names them, or elsewhere the name of the platform."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return set(next((x for x in lines if x.startswith(("flags", "Features"))), "").split())
    return {platform.platform()}
