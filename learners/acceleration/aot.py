"""Runs a learner's step as native code on the CPU.

`torch.compile`'s backend, Inductor, compiles the traced step ahead of time into a library. Another
process does that, so learning goes on meanwhile, and a later run loads the library in
milliseconds without importing the compiler.
"""

import contextlib
import hashlib
import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

import learners
from learners.acceleration.graph import batch_like, batch_tensors
from learners.actor_critic import TENSOR_SETTINGS, ActorCritic
from learners.interface import Batch, Metrics


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("OFFPOLICY_CACHE") or Path(home) / "offpolicy")


def step_variants(learner: ActorCritic) -> list[bool]:
    """The values of `train_actor` that will occur."""
    return [True] if learner.settings.policy_delay == 1 else [False, True]


class CompiledStep:
    """Call it as `learner.step`, with batches like the example, once `load` has returned true."""

    def __init__(self, learner: ActorCritic, example: Batch, threaded: bool) -> None:
        batch = learner.with_noise(example)
        self._job = (type(learner), learner.spaces, learner.settings, _zeros_like(batch), threaded)
        self._shapes = [tensor.shape for tensor in batch_tensors(batch)]
        self._folder = cache_root() / _cache_key(learner, batch, threaded)
        self._variants = step_variants(learner)
        self._state = [tensor.detach() for tensor in learner.tensors()]
        self._libraries: dict[bool, tuple[Callable[..., list[torch.Tensor]], list[str]]] = {}
        self._builder: subprocess.Popen[bytes] | None = None
        self.failure: str | None = None

    def __call__(self, batch: Batch, train_actor: bool) -> Metrics:
        run, names = self._libraries[train_actor]
        tensors = batch_tensors(batch)
        if [tensor.shape for tensor in tensors] != self._shapes:  # native code would not notice
            raise ValueError(f"this update was compiled for the shapes {self._shapes}")
        return dict(zip(names, run(self._state + tensors), strict=True))

    def load(self) -> bool:
        """Take the libraries from the cache, if they are there."""
        if not self._folder.is_dir():
            return False
        try:
            for variant in self._variants:
                library = self._folder / f"actor_{variant}" / "step.so"
                runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
                self._libraries[variant] = (
                    runner.run,
                    library.with_name("outputs").read_text().split(),
                )
        except (OSError, RuntimeError, AttributeError, TypeError) as error:
            self.failure = f"the compiled update does not load: {error}"
            shutil.rmtree(self._folder, ignore_errors=True)
            return False
        return True

    def start_building(self) -> None:
        if compiler() is None:
            self.failure = "there is no C++ compiler; install g++, or set CXX"
            return
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - read when the builder ends
        self._builder = subprocess.Popen(
            [sys.executable, "-P", "-m", "learners.acceleration.aot_build"],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            process_group=0,  # so that the compiler's own children can be ended with it
        )
        assert self._builder.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((self._folder, *self._job), self._builder.stdin)
            self._builder.stdin.flush()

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


def _cache_key(learner: ActorCritic, batch: Batch, threaded: bool) -> str:
    """A digest of all that the library depends on: code, shapes, settings, torch and the CPU."""
    outside_graph = (
        *("seed", "initial_alpha", "target_entropy", "target_entropy_scale", "exploration_noise"),
        *("policy_delay", "pessimism", "value_limit", "damp_sparse_obs"),
    )
    neutral: dict = dict.fromkeys((*TENSOR_SETTINGS, *outside_graph), 0)
    settings = replace(learner.settings, alpha=learner.settings.alpha and 1.0, **neutral)
    tensors = batch_like(batch, [(x.shape, x.dtype) for x in batch_tensors(batch)])
    sides = (learner.spaces.actor, learner.spaces.critic, learner.spaces.action_dim)
    facts = (type(learner), settings, sides, tensors, step_variants(learner), threaded)
    digest = hashlib.sha256(repr((facts, torch.__version__, _cpu_features())).encode())
    for source in sorted(Path(learners.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]


def _cpu_features() -> str:
    """A home folder may be shared by machines whose CPUs have different instructions."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.platform()
