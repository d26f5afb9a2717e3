"""Runs with twenty seeded faults each, repeating one command as a scheduler would.

python -m benchmarks.chaos [RUNS]
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import ROOT, hardware, publish, table
from offpolicy import ReplayBuffer
from offpolicy.storage.format import read_stored
from offpolicy.storage.run_folder import REPLAY, STATE, checkpoint_folders

FAULTS, STEPS, WARM_UP, CAPACITY = 20, 16_000, 1000, 8000
SETTINGS = ["pendulum", "resume=true", "run_dir=run", "checkpoint.every=500", "log.every=100"]
SETTINGS += [f"train.total_steps={STEPS}", "eval.every=2000", "eval.episodes=10", "compile=true"]
SETTINGS += [f"replay.capacity={CAPACITY}"]  # so that collectors meet the checkpoints' fence
# Each kind of run, with its settings and the return that shows it has learnt.
KINDS = {
    "plain": ([], -300),
    "shmem envs and priorities": (
        [
            "env.vectorization=shmem",
            "env.num_envs=2",
            "env.workers=1",
            "replay.sampler=prioritized",
        ],
        -300,
    ),
    "hindsight": (["env.id=tests.envs:Reach-v0", "replay.hindsight=0.8", "algo.gamma=0.9"], -8),
}
MOMENTS = ("start-up", "training", "a save")
# The signal, who gets it, and whether the reader of the run's output has left before.
STRIKES = (
    (signal.SIGKILL, "learner", False),
    (signal.SIGKILL, "collector", False),
    (signal.SIGTERM, "learner", False),
    (signal.SIGTERM, "collector", False),
    (signal.SIGTERM, "group", False),
    (signal.SIGTERM, "learner", True),
    (signal.SIGHUP, "group", True),
    (signal.SIGUSR1, "group", False),
)


def family(session: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Command:
    """The run's command in a session of its own, writing into a pipe."""

    def __init__(self, folder: Path, *settings: str) -> None:
        self._said = b""
        self._pipe, far_end = os.pipe()
        os.set_blocking(self._pipe, False)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "offpolicy", "train", *SETTINGS, *settings],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=far_end,
            stderr=far_end,
            start_new_session=True,
        )
        os.close(far_end)

    def said(self) -> str:
        with contextlib.suppress(OSError):
            self._said += os.read(self._pipe, 1 << 16)
        return self._said.decode()

    def close_pipe(self) -> None:
        if self._pipe >= 0:
            self.said()
            os.close(self._pipe)
            self._pipe = -1

    def wait_for(self, condition: Callable[[], object], seconds: float = 0.02) -> None:
        while not condition():
            assert self.process.poll() is None, f"the run ended before its fault:\n{self.said()}"
            time.sleep(seconds)

    def finish(self, seconds: float) -> int:
        status = self.process.wait(seconds)
        deadline = time.monotonic() + 15
        while family(self.process.pid):
            assert time.monotonic() < deadline, "a process was left behind"
            time.sleep(0.05)
        self.close_pipe()
        return status


def summary_of(run_dir: Path) -> dict[str, Any] | None:
    path = run_dir / "summary.json"
    return json.loads(path.read_text()) if path.exists() else None


def strike(folder: Path, settings: list[str], chance: random.Random) -> tuple[str, str]:
    """Start or resume the run, make one fault, and check what its end says."""
    moment, (number, victim, pipe_closed) = chance.choice(MOMENTS), chance.choice(STRIKES)
    run_dir = folder / "run"
    before, command = summary_of(run_dir), Command(folder, *settings)
    learner = psutil.Process(command.process.pid)
    if victim == "collector":
        command.wait_for(learner.children)
    if moment != "start-up":
        command.wait_for(lambda: "writing to" in command.said())
    if pipe_closed:
        command.close_pipe()
    target = learner.children()[0] if victim == "collector" else learner
    if moment == "a save":
        command.wait_for(lambda: any(run_dir.glob("checkpoints/.*step*")), 0.001)
    else:
        time.sleep(chance.uniform(0, 2.5 if moment == "start-up" else 0.5))
    (os.killpg if victim == "group" else os.kill)(target.pid, number)

    status, summary = command.finish(60), summary_of(run_dir)
    story = f"{number.name} to the {victim} in {moment}: {status}, {summary}\n{command.said()}"
    if status == -number:  # it had no chance to say anything
        assert number == signal.SIGKILL or (moment == "start-up" and summary == before), story
        assert summary == before or (summary and summary["status"] == "running"), story
    elif victim == "collector":
        assert summary and (status, summary["status"]) == (1, "failed"), story
        assert number.name in summary["reason"], story
    else:
        assert summary and (status, summary["status"]) == (128 + number, "interrupted"), story
        assert summary["reason"] == number.name, story
    if status != -number and moment != "start-up" and summary and summary["env_steps"]:
        saved = read_stored(checkpoint_folders(run_dir)[0] / STATE)["run"]["env_steps"]
        assert saved == summary["env_steps"], story
    return f"{number.name} to the {victim}" + ", pipe closed" * pipe_closed, moment


def check_checkpoints(run_dir: Path) -> int:
    folders = checkpoint_folders(run_dir)
    for folder in folders:
        steps = read_stored(folder / STATE)["run"]["env_steps"]
        replay = ReplayBuffer.load(folder / REPLAY, read_only=True)
        # A writer that is killed inside a copy costs the oldest rows.
        assert min(steps, CAPACITY) >= len(replay) >= min(steps, CAPACITY - 100)
        assert not steps or replay[-1]["serials"] == steps - 1
    return len(folders)


def one_run(seed: int) -> tuple[Counter[tuple[str, str]], int]:
    chance, read = random.Random(seed), 0
    faults: Counter[tuple[str, str]] = Counter()
    kind = list(KINDS)[seed % len(KINDS)]
    settings, learnt = [*KINDS[kind][0], f"seed={seed}"], KINDS[kind][1]
    with tempfile.TemporaryDirectory() as name:
        folder, run_dir = Path(name), Path(name, "run")
        for _ in range(FAULTS):
            faults[strike(folder, settings, chance)] += 1
            read += check_checkpoints(run_dir)
        last = Command(folder, *settings)
        assert last.finish(600) == 0, last.said()
        assert not list(run_dir.rglob("*.partial"))
        summary = summary_of(run_dir) or {}
        counts = (summary["status"], summary["env_steps"], summary["updates"])
        assert counts == ("finished", STEPS, STEPS - WARM_UP), summary
        lines = (run_dir / "metrics.jsonl").read_text().splitlines()
        steps = [json.loads(line)["step"] for line in lines]
        assert steps == sorted(set(steps))
        assert set(steps) >= set(range(100, STEPS + 1, 100))
        print(
            f"run {seed}, {kind}: return {summary['eval_return']:.1f}", file=sys.stderr, flush=True
        )
        assert summary["eval_return"] > learnt
        return faults, read + check_checkpoints(run_dir)


def fill_compile_cache(kind: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        command = Command(Path(name), *KINDS[kind][0], "train.total_steps=1010")
        assert command.finish(600) == 0, command.said()


def main(runs: int) -> str:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under `nohup`, the runs would rightly ignore it
    shared_before = set(os.listdir("/dev/shm"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill_compile_cache, KINDS))
        faults, read = zip(*pool.map(one_run, range(runs)), strict=True)
    assert set(os.listdir("/dev/shm")) <= shared_before
    counts: Counter[tuple[str, str]] = sum(faults, Counter())
    rows = [
        [fault, *(counts[fault, moment] for moment in MOMENTS)]
        for fault in sorted({key[0] for key in counts})
    ]
    return (
        f"{table(['Fault', *(f'During {moment}' for moment in MOMENTS)], rows)}\n\n"
        f"All {runs} runs finished and learnt their tasks after these {counts.total()} faults, "
        f"and no exit status or summary was false.\nCheckpoints were read back {sum(read)} times, "
        "and each was whole. No process, shared memory or partial file stayed.\n"
        f"Measured on: {hardware()}."
    )


if __name__ == "__main__":
    publish("reliability.md", "chaos", main(int(sys.argv[1]) if sys.argv[1:] else 15))
