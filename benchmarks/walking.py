"""Legged robots: the Go1's race against rsl_rl, and the T1's steps. It writes docs/results.md.

    python -m benchmarks.walking [ours] [sac] [ppo] [t1] [spot]

The first three need a quiet machine. Each result is kept as it comes, and is not run again.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import ROOT, hardware, install_peers, job, number, publish, table
from benchmarks.runs import SEEDS, Result, all_results, offpolicy, recalled, remembered
from offpolicy.config.loading import load

GO1 = "legged go1"
T1 = "legged t1 env.kwargs.push_enable=false"
SPOT = "legged env.library=envpool env.id=SpotFlatTerrainJoystick-v1"
T1_RETURN, T1_EVERY = 17.5, 200_000
PATIENCE = 5  # times our median
JUDGED_EVERY, PPO_ENVS = 50_000, 128
# The fastest of one or two threads, bf16 or fp32, and compiled or not.
PEER_SPEED = {"threads": 1, "bf16": True, "compile": None}


def run_ours(seed: int) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        offpolicy(f"train {GO1} compile=true train.total_steps=10500 eval.episodes=0", scratch)
        start = time.perf_counter()
        offpolicy(f"train {GO1} seed={seed} run_dir=run", scratch)
        result = {"seconds": time.perf_counter() - start}
        result |= job("walking.judge_run", run_dir=f"{scratch}/run", seed=seed)()
        offpolicy("export run go1.onnx", scratch)
        result["metres"] = job("walking.in_plain_mujoco", file=f"{scratch}/go1.onnx")()["metres"]
        (ROOT / "runs").mkdir(exist_ok=True)
        shutil.copy(f"{scratch}/go1.onnx", ROOT / "runs" / f"go1-{seed}.onnx")  # for a clip
    return result | {"steps": load(GO1.split()).train.total_steps}


def run_peer(name: str, seed: int, **arguments: object) -> Result:
    ours = [recalled(f"offpolicy: {GO1}, on {hardware()}", one) for one in SEEDS]
    if not all(ours):
        raise SystemExit("time ours first")
    install_peers("walking-peers.txt")
    most_seconds = PATIENCE * median(run["seconds"] for run in ours)
    rules = {"seed": seed, "most_seconds": most_seconds, "every": JUDGED_EVERY}
    return job(f"rsl.{name}", peer=True, **rules | arguments)()


def run_on_one_core(words: str, seed: int) -> Result:
    """Inline, so that it repeats. The evaluations, and the last policy on fresh episodes."""
    with tempfile.TemporaryDirectory() as scratch:
        alone = "collectors.count=0 threads=1 env.kwargs.num_threads=1"
        offpolicy(f"train {words} {alone} seed={seed} run_dir=run", scratch)
        fresh = json.loads(offpolicy("eval run --json --episodes 32", scratch))
        records = map(json.loads, Path(scratch, "run/metrics.jsonl").read_text().splitlines())
    tags = ("step", "eval/mean_reward", "eval/reward_tracking_lin_vel")
    return fresh | {"curve": [[one[tag] for tag in tags] for one in records if tags[1] in one]}


RACERS: dict[str, tuple[str, tuple[int, ...], Callable[[int], Result]]] = {
    "ours": ("offpolicy", SEEDS, run_ours),
    "sac": (
        "rsl_rl's SAC, our recipe",
        SEEDS,
        lambda seed: run_peer("sac", seed, recipe=asdict(load(GO1.split())), speed=PEER_SPEED),
    ),
    "ppo": (
        "rsl_rl's PPO",
        SEEDS[:1],
        lambda seed: run_peer("ppo", seed, envs=PPO_ENVS, every=10 * JUDGED_EVERY),
    ),
}
OTHERS = {"t1": (f"{T1} eval.every={T1_EVERY} eval.episodes=16", SEEDS), "spot": (SPOT, SEEDS[:1])}


def race() -> str:
    prefix = f"offpolicy: {GO1}, on "
    *_, machine = (
        x["command"].removeprefix(prefix) for x in all_results() if prefix in x["command"]
    )
    rows = []
    for label, seeds, _ in RACERS.values():
        runs = [run for seed in seeds if (run := recalled(f"{label}: {GO1}, on {machine}", seed))]
        columns = [
            [number(run["seconds"]) + " (no walk)" * (not run["walks"]) for run in runs],
            [f"{run['steps'] / 1e6:.2f}M" for run in runs],
            [f"{run['error']:.2f}" for run in runs],
            [str(run["falls"]) for run in runs],
        ]
        if runs:
            rows.append(
                [label, number(median(x["seconds"] for x in runs)), *map("; ".join, columns)]
            )
    header = ["Trainer", "Median seconds", "By seed", "Env steps", "Error in m/s", "Falls of 32"]
    ours = [recalled(prefix + machine, seed)["metres"] for seed in SEEDS]
    plain, loaded = ("; ".join(f"{one:.1f}" for one in each) for each in zip(*ours, strict=True))
    return (
        f"{table(header, rows)}\n\nMeasured on: {machine}. In plain MuJoCo, told to go forward at "
        f"1 m/s for 12 s, the three exported files end {plain} m from the start, and with a fifth "
        f"more mass {loaded} m. A fall counts as 0."
    )


def others() -> str:
    rows = []
    for name, (words, seeds) in OTHERS.items():
        for seed in seeds:
            if run := recalled(words, seed):
                steps = (step for step, score, _ in run["curve"] if score >= T1_RETURN)
                reached = f"{next(steps, float('inf')) / 1e6:.1f}M" if name == "t1" else ""
                figures = run["mean_return"], run["mean_length"], run["curve"][-1][2]
                rows.append([load(words.split()).env.id, seed, reached, *map(number, figures)])
    header = ["Task", "Seed", f"Steps to {T1_RETURN}", "Last return", "Its length", "Tracking term"]
    return table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join([*RACERS, *OTHERS]))
    parser.add_argument("--seeds", nargs="+", type=int)
    chosen = parser.parse_args()
    for part in chosen.parts:
        if part in RACERS:
            label, seeds, run = RACERS[part]
            for seed in chosen.seeds or seeds:
                remembered(f"{label}: {GO1}, on {hardware()}", seed, partial(run, seed))
        else:
            words, seeds = OTHERS[part]
            for seed in chosen.seeds or seeds:
                remembered(words, seed, partial(run_on_one_core, words, seed))
    publish("results.md", "walking", race())
    publish("results.md", "walking-others", others())
