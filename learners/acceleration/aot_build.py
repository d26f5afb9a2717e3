"""The process that compiles a learner's step. `learners.acceleration.aot` sends it the job."""

import contextlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import torch

from learners.acceleration import cache
from learners.acceleration.aot import LIBRARY, OUTPUTS, variant_folder
from learners.acceleration.graph import (
    Steppable,
    batch_tensors,
    state_tensors,
    step_variants,
    trace,
)
from learners.acceleration.torch_private import compile_library
from learners.interface import Batch


def build(learner: Steppable, batch: Batch, threaded: bool, entry: Path) -> None:
    for variant in step_variants(learner):
        graph, names = trace(learner, batch, variant)
        folder = variant_folder(entry, variant)
        inputs = state_tensors(learner) + batch_tensors(batch)
        compile_library(graph, inputs, threaded, folder / LIBRARY)
        (folder / OUTPUTS).write_text("\n".join(names))
        for path in folder.iterdir():
            if path.suffix in (".cpp", ".o"):
                path.unlink()
    cache.seal(entry)


def leave_with_parent(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent has closed its end, or has died
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    folder, kind, spaces, settings, batch, threaded = pickle.load(sys.stdin.buffer)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="building-", dir=folder.parent))
    threading.Thread(target=leave_with_parent, args=(scratch,), daemon=True).start()
    torch.set_num_threads(1)
    try:
        build(kind(spaces, settings, "cpu"), batch, threaded, scratch)
        with contextlib.suppress(OSError):  # another run may have finished the same job first
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
