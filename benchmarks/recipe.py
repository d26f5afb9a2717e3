"""Ranks the parts of `fast` by the env steps that it needs without each, for docs/results.md.

    python -m benchmarks.recipe fast-parts [--jobs N]

Each run takes one core and repeats exactly, so the machine need not be quiet. Each result is
appended to benchmarks/results/learning.jsonl as it comes, and is not run again.
"""

import json
import tempfile
from concurrent.futures import Executor
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import table
from benchmarks.race import THRESHOLDS
from benchmarks.runs import Result, offpolicy, publish_chosen, remembered

TASKS = ("halfcheetah", "hopper")  # the other two cost several times as much
SEEDS = range(201, 206)
MAX_STEPS = 200_000
RULES = f"train.total_steps={MAX_STEPS} eval.episodes=4 collectors.count=0 compile=true threads=1"
WITHOUT = {
    "3-step returns": "algo.n_step=1",
    "Recent rows": "replay.recent=0",
    "Layer normalisation": "algo.layer_norm=false",
    "The categorical critic": "algo.atoms=null",
    "Normalised observations": "algo.normalize_obs=false algo.damp_sparse_obs=false",
    "Less pessimism": "algo.pessimism=1",
    "The fast target": "algo.tau=0.005",
    "The entropy settings": "algo.initial_alpha=1 algo.target_entropy_scale=1",
}
RESAMPLES = 10_000


def steps_needed(seed: int, change: str, task: str) -> int:
    command = f"fast {task} train.stop_return={THRESHOLDS[task]} {RULES} {change}".strip()

    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            offpolicy(f"train {command} seed={seed} run_dir=run checkpoint.replay=false", scratch)
            records = Path(scratch, "run", "metrics.jsonl").read_text().splitlines()
        evaluations = [one for one in map(json.loads, records) if "eval/mean_reward" in one]
        return {"env_steps": evaluations[-1]["step"]}

    return remembered(command, seed, measure)["env_steps"]


def ratio_with_interval(steps: np.ndarray, full: np.ndarray) -> tuple[float, float, float]:
    """Of the geometric means of two arrays [seeds, tasks]. Seeds are resampled within a task."""
    generator = np.random.default_rng(0)

    def resampled_means(values: np.ndarray) -> np.ndarray:
        seeds = generator.integers(len(values), size=(RESAMPLES, *values.shape))
        return np.log(values)[seeds, np.arange(len(TASKS))].mean((1, 2))

    low, high = np.exp(np.percentile(resampled_means(steps) - resampled_means(full), [2.5, 97.5]))
    return np.exp(np.log(steps / full).mean()), low, high


def cells(steps: np.ndarray) -> list[str]:
    means = np.exp(np.log(steps).mean(0))
    return [*(f"{mean / 1000:.0f}k" for mean in means), str((steps >= MAX_STEPS).sum())]


def ranking(pool: Executor) -> str:
    changes = ["", *WITHOUT.values()]
    runs = [pool.submit(steps_needed, *run) for run in product(SEEDS, changes, TASKS)]
    found = np.reshape([run.result() for run in runs], (len(SEEDS), len(changes), len(TASKS)))
    full, *others = found.swapaxes(0, 1)
    rows = []
    for (name, change), steps in zip(WITHOUT.items(), others, strict=True):
        ratio, low, high = ratio_with_interval(steps, full)
        row = [name, f"`{change}`", *cells(steps), f"{ratio:.2f}x ({low:.2f} to {high:.2f})"]
        rows.append((-ratio, row))
    header = ["Without", "Change", *(f"`{task}`" for task in TASKS), "Capped", "Steps, relative"]
    return table(header, [["Nothing", "", *cells(full), "1x"], *(row for _, row in sorted(rows))])


if __name__ == "__main__":
    publish_chosen({"fast-parts": ranking}, __doc__)
