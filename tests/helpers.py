import contextlib
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from offpolicy import ReplayBuffer, train
from offpolicy.storage.checkpoints import find_stored
from offpolicy.storage.run_folder import checkpoint_folders

ROOT = Path(__file__).parent.parent
SPAWN = multiprocessing.get_context("spawn")
CUDA = pytest.param(
    "cuda",
    marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
)
SMALL = {
    "run_dir": "run",
    "device": "cpu",
    "compile": False,
    "env.id": "Pendulum-v1",
    "algo.hidden": "16,16",
    "algo.batch_size": 16,
    "replay.capacity": 5000,
    "collectors.count": 0,
    "train.total_steps": 150,
    "train.learning_starts": 100,
    "eval.episodes": 0,
    "log.every": 50,
}


VECTORIZATIONS = ["sync", pytest.param("shmem", marks=pytest.mark.slow)]


def small_run(*overrides, **options):
    return train(SMALL, *overrides, **options)


def small_words(*overrides):
    return [*(f"{key}={value}" for key, value in SMALL.items()), *overrides]


def checkpoint(run_dir="run"):
    return find_stored(Path(run_dir))


def stored_replay(run_dir="run"):
    return ReplayBuffer.load(checkpoint_folders(Path(run_dir))[0] / "replay.npz")


def records(run_dir="run"):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def summary(run_dir="run"):
    return json.loads(Path(run_dir, "summary.json").read_text())


def numbered(numbers, dones=False, truncated=False, width=3):
    """Arguments of `add` in which every field tells the row's number."""
    numbers = np.asarray(numbers, np.float32)
    column = numbers[:, None]
    return {
        "obs": column.repeat(width, 1),
        "actions": -column.repeat(2, 1),
        "rewards": numbers,
        "next_obs": column.repeat(width, 1) + 0.5,
        "dones": np.broadcast_to(dones, numbers.shape),
        "truncated": np.broadcast_to(truncated, numbers.shape),
    }


def assert_whole(batch):
    numbers = batch["rewards"][..., None]
    assert (batch["obs"] == numbers).all()
    assert (batch["actions"] == -numbers).all()
    assert (batch["next_obs"] == numbers + 0.5).all()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def joined(processes):
    for process in processes:
        process.join(90)
    return [process.exitcode for process in processes]


def started(target, *args):
    process = SPAWN.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def segments_held():
    """The shared memory to which this process has a descriptor."""
    links = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.readlink(path))
    return sum("memfd:offpolicy" in link for link in links)


class Command:
    """`offpolicy ...` in a session of its own, so that its whole family can be found."""

    def __init__(self, *words, python=("-m", "offpolicy")):
        self._log = Path(f"stderr-{time.monotonic_ns()}.txt")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *python, *words],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.communicate()

    @property
    def stderr(self):
        return self._log.read_text()

    def family(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                alive = process.status() != psutil.STATUS_ZOMBIE
                if alive and os.getsid(process.pid) == self.process.pid:
                    found.append(process)
        return found

    def collectors(self):
        return [process for process in self.family() if process.pid != self.process.pid]

    def wait_for_step(self, step, run_dir="run"):
        def reached():
            assert self.process.poll() is None, self.stderr
            with contextlib.suppress(OSError, ValueError, IndexError):
                return records(run_dir)[-1]["step"] >= step

        wait_until(reached)

    def signal_group(self, number=signal.SIGINT):
        os.killpg(self.process.pid, number)

    def finish(self):
        status = self.process.wait(120)
        assert self.family() == []
        return status


@contextlib.contextmanager
def full_disk(nbytes):
    """No file can grow past this size, so writes really fail half way."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def resume(*overrides, run_dir="run", **options):
    return train(
        f"{run_dir}/config.yaml", {"run_dir": run_dir, "resume": True}, *overrides, **options
    )
