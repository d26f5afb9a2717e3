"""Runs `offpolicy` commands, and keeps each result so that it is measured only once."""

import argparse
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.harness import ROOT, hardware, number, publish

RESULTS = ROOT / "benchmarks" / "results" / "learning.jsonl"
OLD_MUJOCO = ROOT / "benchmarks" / ".fetch"
ON_OLD_MUJOCO = "mujoco==3.3.7", "gym-hil==0.1.14", "metaworld==3.1.1", "scipy"
SEEDS = (1, 2, 3)

Result = dict[str, Any]


def offpolicy(words: str, cwd: str, old_mujoco: bool = False) -> str:
    return python(f"-m offpolicy {words}", cwd, old_mujoco)


def python(words: str, cwd: str, old_mujoco: bool = False) -> str:
    paths = [ROOT, OLD_MUJOCO] if old_mujoco else [ROOT]
    if old_mujoco and not OLD_MUJOCO.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--no-deps", "--target", OLD_MUJOCO, *ON_OLD_MUJOCO], check=True)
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


def timed_run(command: str, seed: int, episodes: int) -> Result:
    """The whole command's seconds, and its last policy's score on episodes that it never saw."""

    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            run = partial(offpolicy, cwd=scratch, old_mujoco="fetchreach" in command)
            start = time.perf_counter()
            run(f"train {command} seed={seed} run_dir=run threads=1")
            timing = {"seconds": time.perf_counter() - start, "machine": hardware()}
            score = json.loads(run(f"eval run --json --episodes {episodes}"))
            summary = json.loads(Path(scratch, "run", "summary.json").read_text())
        return score | timing | {key: summary[key] for key in ("env_steps", "reason")}

    return remembered(command, seed, measure)


def listed(values: list[float]) -> list[str]:
    """Two cells: each seed's value, and their mean."""
    return [", ".join(map(number, values)), number(fmean(values))]


def measured_on(results: Iterable[Result]) -> str:
    return f"Measured on: {'; '.join(sorted({result['machine'] for result in results}))}."


def publish_chosen(sections: Mapping[str, Callable[[Executor], str]], description: str) -> None:
    """Write those tables of docs/results.md that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name in arguments.sections:
            publish("results.md", name, sections[name](pool))
