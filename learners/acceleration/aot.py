"""Runs a learner's step as native code on the CPU.

`torch.compile`'s backend, Inductor, compiles the traced step ahead of time into a library. Another
process does that, so learning goes on meanwhile, and a later run loads the library in
milliseconds without importing the compiler.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import cloudpickle
import torch

from learners.acceleration import cache
from learners.acceleration.graph import (
    Steppable,
    batch_like,
    batch_tensors,
    example_batch,
    state_tensors,
    step_variants,
)
from learners.acceleration.torch_private import load_library
from learners.blocks import update_each
from learners.interface import Batch, Metrics

LIBRARY, OUTPUTS = "step.so", "outputs"


def variant_folder(entry: Path, train_actor: bool) -> Path:
    return entry / f"actor_{train_actor}"


class CompiledStep:
    """A runner for batches like the given ones, once `load` has returned true."""

    def __init__(
        self, learner: Steppable, batches: Batch, threaded: bool, fingerprint: str
    ) -> None:
        self._learner, batch = learner, example_batch(learner, batches)
        self._job = (learner, _zeros_like(batch), threaded, fingerprint)
        self._shapes = [tensor.shape for tensor in batch_tensors(batch)]
        self._folder = cache.entry_for(learner, batch, threaded, fingerprint)
        self._variants = step_variants(learner)
        self._state = state_tensors(learner)
        self._libraries: dict[bool, tuple[Callable[..., list[torch.Tensor]], list[str]]] = {}
        self._builder: subprocess.Popen[bytes] | None = None
        self.failure: str | None = None

    def __call__(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        noise = self._learner.noise.draw(self._learner.updates + 1, *batches["rewards"].shape)
        tensors = batch_tensors({**batches, **noise})
        if [x.shape[1:] for x in tensors] != self._shapes:  # native code would not notice
            raise ValueError(f"this update was compiled for the shapes {self._shapes}")
        by_update = zip(*(tensor.unbind() for tensor in tensors), strict=True)
        return update_each(self._update, by_update, should_stop)

    def _update(self, batch: Sequence[torch.Tensor]) -> Metrics:
        run, names = self._libraries[self._learner.begin_update()]
        return dict(zip(names, run([*self._state, *batch]), strict=True))

    def load(self) -> bool:
        """Take the libraries from the cache, if they are there. A damaged entry is removed."""
        if not os.path.isdir(self._folder):
            return False
        try:
            if not cache.is_whole(self._folder):
                raise OSError(f"{self._folder} is damaged")
            for variant in self._variants:
                folder = variant_folder(self._folder, variant)
                names = (folder / OUTPUTS).read_text().split()
                self._libraries[variant] = load_library(folder / LIBRARY), names
        except (OSError, RuntimeError, AttributeError, TypeError) as error:
            self.failure = f"the compiled update does not load: {error}"
            shutil.rmtree(self._folder, ignore_errors=True)
            return False
        return True

    def start_building(self) -> None:
        self.failure = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - read when the builder ends
        with tempfile.TemporaryFile() as job:  # a pipe would block until the builder has started
            cloudpickle.dump((self._folder, *self._job), job)
            job.seek(0)
            self._builder = subprocess.Popen(
                [sys.executable, "-P", "-m", "learners.acceleration.aot_build", str(job.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[job.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                process_group=0,  # so that the compiler's own children can be ended with it
            )

    def building(self) -> bool:
        if self._builder is not None and self._builder.poll() is not None:
            if self._builder.returncode:
                self._log.seek(0)
                lines = self._log.read().decode(errors="replace").strip().splitlines()
                self.failure = " ".join(lines[-3:]) or "the compiler was killed"
            self.stop_building()
        return self._builder is not None

    def stop_building(self) -> None:
        if (builder := self._builder) is not None:
            self._builder = None
            try:
                builder.communicate(timeout=0.5)  # closing its input tells it to tidy up and leave
            except subprocess.TimeoutExpired:
                os.killpg(builder.pid, signal.SIGKILL)
                builder.wait()
            self._log.close()


def _zeros_like(batch: Batch) -> Batch:
    return batch_like(batch, [torch.zeros_like(tensor) for tensor in batch_tensors(batch)])
