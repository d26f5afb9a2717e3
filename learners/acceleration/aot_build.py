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

from learners.acceleration.aot import step_variants
from learners.acceleration.graph import batch_tensors, trace
from learners.actor_critic import ActorCritic
from learners.interface import Batch


def build(learner: ActorCritic, batch: Batch, threaded: bool, folder: Path) -> None:
    from torch._inductor import aot_compile

    options = {
        # The thread count is left open, because the learner's share of the cores can change.
        "cpp.dynamic_threads": threaded,
        "cpp.threads": 2 if threaded else 1,
        "compile_threads": 1,
    }
    for variant in step_variants(learner):
        graph, names = trace(learner, batch, variant)
        inputs = [tensor.detach() for tensor in learner.tensors()] + batch_tensors(batch)
        library = folder / f"actor_{variant}" / "step.so"
        with torch.no_grad():
            aot_compile(
                graph, tuple(inputs), options=options | {"aot_inductor.output_path": str(library)}
            )
        library.with_name("outputs").write_text("\n".join(names))
        for path in library.parent.iterdir():
            if path.suffix in (".cpp", ".o"):
                path.unlink()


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
