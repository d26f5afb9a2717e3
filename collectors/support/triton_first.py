"""Keeps the LLVM in Triton apart from that in Mesa, which renders where no NVIDIA driver does.

Mesa makes its own visible to the whole process, and a Triton that is imported later crashes on it.
Torch's builds for CUDA come with Triton, and import it late: with torchvision, or for a trace.
"""

import contextlib
import ctypes
import importlib
import os
import sys


def import_triton() -> None:
    """Call it before rendering, or before what imports Triton."""
    flags = sys.getdlopenflags()
    # Only then, since it would also bypass an allocator in LD_PRELOAD.
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")
    finally:
        sys.setdlopenflags(flags)
