"""Arms that improve their own policies. It writes those tables of docs/results.md.

    python -m benchmarks.robots [pick] [clones] [on-time] [frozen] [--jobs N]

The last two need a quiet machine. Results are kept as `benchmarks.learning` keeps them.
"""

import contextlib
import json
import os
import tempfile
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.harness import ROOT, alternate, hardware, job, number, table
from benchmarks.runs import (
    SEEDS,
    Result,
    listed,
    measured_on,
    offpolicy,
    publish_chosen,
    python,
    remembered,
)
from collectors.stages.clock import TOLERANCE

EPISODES, GOAL = 100, 0.9
PICK = "examples/configs/pick-cube.yaml eval.episodes=0"
OWN_ENCODER = "env.features=null env.kwargs.side=32 algo.shared_encoder=true"
OWN_ENCODER += " algo.normalize_images=true algo.image_shift=1 train.updates_per_step=1"
ENCODERS = {"Frozen ResNet-18, 128x128": "", "That of `pixels`, 32x32": OWN_ENCODER}
CLONED = {"FetchPickAndPlace-v4": "pick_and_place", "Meta-World's peg-insert-side": "peg"}
FROM_STATE = "robot env.features=null env.single_instance=false train.updates_per_step=1"
FROM_STATE += " algo.normalize_obs=false algo.weight_decay=0"
FROM_STATE += f" demos.path=demos.npz train.total_steps=50000 eval.episodes={EPISODES}"
BASE = "env.base_policy=base.onnx"
ALONE = "collectors.count=0 threads=1"
MINUTES = 10
RATES = {
    "20 Hz, two 128x128 cameras, ResNet-18": (20, ""),
    "100 Hz, from state": (100, " env.features=null env.kwargs.cameras=false"),
}


def records(scratch: str, tag: str) -> list[list[float]]:
    lines = Path(scratch, "run", "metrics.jsonl").read_text().splitlines()
    return [[one["step"], one[tag]] for one in map(json.loads, lines) if tag in one]


def picked(settings: str, seed: int) -> Result:
    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            options = {"cwd": scratch, "old_mujoco": True}
            python(f'-m benchmarks.jobs robots.record {{"seed":{seed}}}', **options)
            offpolicy(f"train {ROOT}/{PICK} {settings} {ALONE} seed={seed} run_dir=run", **options)
            score = json.loads(offpolicy(f"eval run --json --episodes {EPISODES}", **options))
            helped = fmean(share for _, share in records(scratch, "rollout/intervention_share"))
            summary = json.loads(Path(scratch, "run", "summary.json").read_text())
        return score | {"helped": helped, "env_steps": summary["env_steps"]}

    return remembered(f"{PICK} {settings}".strip(), seed, measure)


def pick(pool: Executor) -> str:
    rows = []
    for name, settings in ENCODERS.items():
        runs = list(pool.map(partial(picked, settings), SEEDS))
        steps = "; ".join(number(run["env_steps"]) for run in runs)
        helped = ", ".join(f"{run['helped']:.0%}" for run in runs)
        rows.append([name, steps, helped, *listed([run["success_rate"] for run in runs])])
    return table(["Encoder", "Env steps", "Of them corrected", "Success by seed", "Mean"], rows)


def improved(task: str, base: str, seed: int) -> Result:
    command = f"{FROM_STATE} env.id=benchmarks.cloning:{task} {base}".strip()

    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            options = {"cwd": scratch, "old_mujoco": True}
            clone = json.loads(python(f"-m benchmarks.cloning {task}", **options).splitlines()[-1])
            offpolicy(f"train {command} {ALONE} seed={seed} run_dir=run", **options)
            score = json.loads(offpolicy(f"eval run --json --episodes {EPISODES}", **options))
            return score | {"clone": clone, "curve": records(scratch, "eval/success_rate")}

    return remembered(command, seed, measure)


def clones(pool: Executor) -> str:
    rows = []
    for title, task in CLONED.items():
        for base in (BASE, ""):
            runs = list(pool.map(partial(improved, task, base), SEEDS))
            curves = [dict(run["curve"]) for run in runs]
            means = {step: fmean(curve[step] for curve in curves) for step in curves[0]}
            reached = next((number(step) for step, mean in means.items() if mean >= GOAL), "Never")
            lowest = min(rate for curve in curves for rate in curve.values())
            start = number(runs[0]["clone"]) if base else "None"
            last = listed([run["success_rate"] for run in runs])
            rows.append([title, start, reached, number(lowest), *last])
    header = ["Task", "Base policy", f"Steps to a mean of {GOAL}", "Lowest evaluation"]
    return table([*header, "Last success by seed", "Mean"], rows)


def bare_clock(hz: int, beside: Future[str]) -> float:
    """The late share of a loop that only sleeps, and that no program here can keep waiting."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(2))
    lates, due = [], time.monotonic()
    while not beside.done():
        time.sleep(max(due - time.monotonic(), 0))
        lates.append((now := time.monotonic()) - due > TOLERANCE / hz)
        due = (now if lates[-1] else due) + 1 / hz
    return fmean(lates)


def stolen_seconds() -> float:
    """For how long the host of a virtual machine has withheld its cores."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def paced(hz: int, settings: str) -> Result:
    command = f"robot env.id=benchmarks.jobs.robots:Replayed env.control_hz={hz}{settings}"
    command += f" train.total_steps=1e6 train.max_seconds={60 * MINUTES} eval.episodes=0"

    def measure() -> Result:
        stolen = stolen_seconds()
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
            run = threads.submit(offpolicy, f"train {command} run_dir=run", scratch)
            floor = threads.submit(bare_clock, hz, run).result()
            run.result()
            summary = json.loads(Path(scratch, "run", "summary.json").read_text())
            late, before = 0.0, 0.0
            for step, share in records(scratch, "rollout/late_steps"):
                late, before = late + share * (step - before), step
        counts = {"steps": before, "late": round(late), "updates": summary["updates"]}
        return counts | {"floor": floor, "stolen": stolen_seconds() - stolen, "machine": hardware()}

    return remembered(command, 0, measure)


def on_time(_: Executor) -> str:
    runs = {name: paced(*rate) for name, rate in RATES.items()}
    rows = [
        [
            name,
            number(run["steps"]),
            f"{run['late']} ({run['late'] / run['steps']:.3%})",
            f"{run['floor']:.3%}",
            number(run["stolen"]),
            number(run["updates"] / run["steps"]),
        ]
        for name, run in runs.items()
    ]
    header = ["Robot", "Steps", "Late", "Late, a bare clock", "Seconds stolen", "Updates a step"]
    return f"{table(header, rows)}\n\n{measured_on(runs.values())}"


def frozen(_: Executor) -> str:
    kinds = {"`env.features`": True, "`algo.encoder`": False}
    found = alternate({name: job("robots.updates", frozen=one) for name, one in kinds.items()})
    fast, slow = (one["speed"] for one in found.values())
    row = ["Updates/s", fast, slow, f"{fast / slow:.0f}x"]
    return f"{table(['ResNet-18 as', *kinds, 'Ratio'], [row])}\n\nMeasured on: {hardware()}."


if __name__ == "__main__":
    publish_chosen({"pick": pick, "clones": clones, "on-time": on_time, "frozen": frozen}, __doc__)
