"""Runs `offpolicy` commands, and keeps each result so that it is measured only once."""

import argparse
import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from benchmarks.harness import ROOT, publish

RESULTS = ROOT / "benchmarks" / "results" / "learning.jsonl"
OLD_MUJOCO = ROOT / "benchmarks" / ".fetch"
SEEDS = (1, 2, 3)

Result = dict[str, Any]


def offpolicy(words: str, cwd: str, old_mujoco: bool = False) -> str:
    return python(f"-m offpolicy {words}", cwd, old_mujoco)


def python(words: str, cwd: str, old_mujoco: bool = False) -> str:
    paths = [ROOT, OLD_MUJOCO] if old_mujoco else [ROOT]
    if old_mujoco and not OLD_MUJOCO.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--target", OLD_MUJOCO, "mujoco==3.3.7"], check=True)
    done = subprocess.run(
        [sys.executable, *words.split()],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"python {words} failed:\n{done.stderr}")
    return done.stdout


def all_results() -> list[Result]:
    return list(map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else []))


def recalled(command: str, seed: int) -> Result:
    """What was measured before, which may be nothing."""
    results = all_results()
    return next((one for one in results if (one["command"], one["seed"]) == (command, seed)), {})


def remembered(command: str, seed: int, measure: Callable[[], Result]) -> Result:
    if result := recalled(command, seed):
        return result
    result = {"command": command, "seed": seed, **measure()}
    with RESULTS.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(json.dumps(result), file=file)
    print(result, file=sys.stderr, flush=True)
    return result


def publish_chosen(sections: Mapping[str, Callable[[Executor], str]], description: str) -> None:
    """Write those tables of docs/results.md that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name in arguments.sections:
            publish("results.md", name, sections[name](pool))
