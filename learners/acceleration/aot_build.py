"""The process that compiles a learner's step. `learners.acceleration.aot` sends it the job."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import torch

from learners.acceleration import cache, products
from learners.acceleration.aot import LIBRARY, OUTPUTS, variant_folder
from learners.acceleration.fingerprint import fingerprint
from learners.acceleration.graph import (
    Steppable,
    batch_tensors,
    state_tensors,
    step_variants,
    trace,
)
from learners.acceleration.torch_private import compile_library, import_compiler
from learners.interface import Batch

KERNELS = "product.o"


def build(learner: Steppable, batch: Batch, threaded: bool, entry: Path) -> None:
    """Each variant is compiled by a fork of this process, which has then imported the compiler."""
    os.environ["LIBRARY_PATH"] = os.pathsep.join([str(entry), os.environ.get("LIBRARY_PATH", "")])
    with products.building_kernels(entry / KERNELS) as has_kernels:
        rewrite = products.use_small_products if has_kernels else lambda graph: None
        traces = {one: trace(learner, batch, one, rewrite) for one in step_variants(learner)}
        import_compiler()
    inputs = state_tensors(learner) + batch_tensors(batch)
    operators = {products.SMALL_PRODUCT: (products.DECLARATION, KERNELS)} if has_kernels else {}
    forks = []
    for variant, (graph, _) in traces.items():
        job = (graph, inputs, threaded, variant_folder(entry, variant) / LIBRARY, operators)
        forks.append(multiprocessing.get_context("fork").Process(target=compile_library, args=job))
        forks[-1].start()
    for fork in forks:
        fork.join()
    if any(fork.exitcode for fork in forks):
        sys.exit(1)  # the fork has said why
    for variant, (_, names) in traces.items():
        (variant_folder(entry, variant) / OUTPUTS).write_text("\n".join(names))
    for path in [*entry.rglob("*.cpp"), *entry.rglob("*.o")]:
        path.unlink()
    cache.seal(entry)


def leave_with_parent(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent has closed its end, or has died
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    gc.set_threshold(200_000)  # the compiler makes millions of objects, and keeps nearly all
    with open(int(sys.argv[1]), "rb") as job:
        folder, learner, batch, threaded, expected = pickle.load(job)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="building-", dir=folder.parent))
    threading.Thread(target=leave_with_parent, args=(scratch,), daemon=True).start()
    torch.set_num_threads(1)
    try:
        if fingerprint(learner, batch) != expected:  # this process has imported it afresh
            sys.exit("its code has changed since the run imported it")
        build(learner, batch, threaded, scratch)
        with contextlib.suppress(OSError):  # another run may have finished the same job first
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
