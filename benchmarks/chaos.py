"""Ten Pendulum runs with ten seeded faults each, repeating one command as a scheduler would.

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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.harness import number, publish, table
from offpolicy import ReplayBuffer
from offpolicy.storage.format import read_stored
from offpolicy.storage.run_folder import REPLAY, STATE, checkpoint_folders

FAULTS, STEPS, WARM_UP = 10, 16_000, 1000
SETTINGS = ["pendulum", "resume=true", "run_dir=run", "checkpoint.every=500", "log.every=100"]
SETTINGS += [f"train.total_steps={STEPS}", "eval.every=2000", "eval.episodes=10", "compile=true"]


def family(session):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def start(folder, *settings):
    command = [sys.executable, "-m", "offpolicy", "train", *SETTINGS, *settings]
    with (folder / "output.txt").open("w") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)


def wait_for(condition, learner):
    while not condition():
        assert learner.poll() is None, "the run ended before its fault"
        time.sleep(0.0005)


def strike(folder, seed, chance):
    """Start or resume the run, make one fault, and wait until everything has ended."""
    moment = chance.choice(["start-up", "training", "a save"])
    victim = chance.choice(["learner", "collector"])
    fault = chance.choice([signal.SIGKILL, signal.SIGTERM])
    learner = start(folder, f"seed={seed}")
    if victim == "collector":
        wait_for(lambda: len(family(learner.pid)) > 1, learner)
    if moment != "start-up":
        wait_for(lambda: "writing to" in (folder / "output.txt").read_text(), learner)
    target = learner if victim == "learner" else psutil.Process(learner.pid).children()[0]
    if moment == "a save":
        wait_for(lambda: any(folder.glob("run/checkpoints/.*step*")), learner)
    else:
        time.sleep(chance.uniform(0, 1.5 if moment == "start-up" else 0.8))
    target.send_signal(fault)
    expected = {1} if victim == "collector" else {-fault, 128 + fault}
    assert learner.wait(60) in expected, (folder / "output.txt").read_text()
    deadline = time.monotonic() + 10
    while family(learner.pid):
        assert time.monotonic() < deadline, "a process was left behind"
        time.sleep(0.05)
    return f"{fault.name} to the {victim}", moment


def check_checkpoints(run_dir):
    folders = checkpoint_folders(run_dir)
    for folder in folders:
        steps = read_stored(folder / STATE)["run"]["env_steps"]
        assert len(ReplayBuffer.load(folder / REPLAY, read_only=True)) == steps
    return len(folders)


def one_run(seed):
    chance, faults, read = random.Random(seed), Counter(), 0
    with tempfile.TemporaryDirectory() as name:
        folder, run_dir = Path(name), Path(name, "run")
        for _ in range(FAULTS):
            faults[strike(folder, seed, chance)] += 1
            read += check_checkpoints(run_dir)
        last = start(folder, f"seed={seed}")
        assert last.wait(600) == 0, (folder / "output.txt").read_text()
        assert not family(last.pid)
        assert not list(run_dir.rglob("*.partial"))
        summary = json.loads((run_dir / "summary.json").read_text())
        assert (summary["env_steps"], summary["updates"]) == (STEPS, STEPS - WARM_UP)
        lines = (run_dir / "metrics.jsonl").read_text().splitlines()
        steps = [json.loads(line)["step"] for line in lines]
        assert steps == sorted(set(steps))
        assert set(steps) >= set(range(100, STEPS + 1, 100))
        assert summary["eval_return"] > -300
        print(f"run {seed}: return {summary['eval_return']:.0f}", file=sys.stderr, flush=True)
        return faults, read + check_checkpoints(run_dir), summary["eval_return"]


def main(runs):
    shared_before = set(os.listdir("/dev/shm"))
    with tempfile.TemporaryDirectory() as name:  # fills the compile cache
        assert start(Path(name), "train.total_steps=1010").wait() == 0
    with ThreadPoolExecutor(2) as pool:
        faults, read, returns = zip(*pool.map(one_run, range(runs)), strict=True)
    assert set(os.listdir("/dev/shm")) <= shared_before
    counts, moments = sum(faults, Counter()), ["start-up", "training", "a save"]
    rows = [
        [kind, *(counts[kind, one] for one in moments)]
        for kind in sorted({key[0] for key in counts})
    ]
    return (
        f"{table(['Fault', *(f'During {one}' for one in moments)], rows)}\n\n"
        f"All {runs} runs finished after these {counts.total()} faults, with final returns from "
        f"{number(min(returns))} to {number(max(returns))}.\nCheckpoints were read back "
        f"{sum(read)} times, and each was whole. No process, shared memory or partial file stayed."
    )


if __name__ == "__main__":
    publish("reliability.md", "chaos", main(int(sys.argv[1]) if sys.argv[1:] else 10))
