"""Ranks the parts of a preset by what it loses without each, for docs/results.md.

    python -m benchmarks.recipe SECTION ... [--jobs N]

Each run takes one core and repeats exactly, so the machine need not be quiet. Each result is
appended to benchmarks/results/learning.jsonl as it comes, and is not run again.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.hard_tasks import on_task
from benchmarks.harness import number, table
from benchmarks.race import THRESHOLDS
from benchmarks.runs import Result, listed, offpolicy, publish_chosen, remembered

INLINE = "collectors.count=0 compile=true threads=1"
RESAMPLES = 10_000

FAST_SEEDS = range(201, 206)
FAST_TASKS = ("halfcheetah", "hopper")  # the other two cost several times as much
MAX_STEPS = 200_000
FAST_WITHOUT = {
    "3-step returns": "algo.n_step=1",
    "Recent rows": "replay.recent=0",
    "Layer normalisation": "algo.layer_norm=false",
    "The categorical critic": "algo.atoms=null",
    "Normalised observations": "algo.normalize_obs=false algo.damp_sparse_obs=false",
    "Less pessimism": "algo.pessimism=1",
    "The fast target": "algo.tau=0.005",
    "The entropy settings": "algo.initial_alpha=1 algo.target_entropy_scale=1",
}

STRONG_SEEDS = range(201, 205)
STRONG_TASKS = ("cheetah-run", "fish-swim", "quadruped-run")
FRAMES = 50_000  # half of a published run, at half the cost
STRONG_WITHOUT = {
    "Batch normalisation": "algo.batch_norm=false",
    "The categorical critic": "algo.atoms=null",
    "Recent rows": "replay.recent=0",
    "Held noise": "algo.noise_hold=1",
    "Less pessimism": "algo.pessimism=1",
    "2-step returns": "algo.n_step=1",
    "The second update": "train.updates_per_step=1",
    "The cosine schedule": "algo.lr_schedule=constant algo.final_lr=0",
}
# These cost several times as much, so they test one part.
LARGE_SEEDS = (201, 202)
LARGE_TASKS = ("Humanoid-v5", "dog-stand")


def evaluations(command: str, seed: int) -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        offpolicy(f"train {command} seed={seed} run_dir=run checkpoint.replay=false", scratch)
        records = Path(scratch, "run", "metrics.jsonl").read_text().splitlines()
    return [one for one in map(json.loads, records) if "eval/mean_reward" in one]


def steps_needed(seed: int, change: str, task: str) -> float:
    rules = f"train.stop_return={THRESHOLDS[task]} train.total_steps={MAX_STEPS} eval.episodes=4"
    command = f"fast {task} {rules} {INLINE} {change}".strip()

    def measure() -> Result:
        return {"env_steps": evaluations(command, seed)[-1]["step"]}

    return remembered(command, seed, measure)["env_steps"]


def return_over_run(seed: int, change: str, task: str) -> float:
    rules = "eval.every=5000 eval.episodes=6 eval.background=false"
    command = f"strong {on_task(task, FRAMES)} {rules} {INLINE} {change}".strip()

    def measure() -> Result:
        return {"returns": [one["eval/mean_reward"] for one in evaluations(command, seed)]}

    return fmean(remembered(command, seed, measure)["returns"])


def scores(
    pool: Executor,
    score: Callable[[int, str, str], float],
    changes: Iterable[str],
    seeds: Sequence[int],
    tasks: Sequence[str],
) -> np.ndarray:
    """As [changes, seeds, tasks], with the whole preset first."""
    runs = [pool.submit(score, *run) for run in product(seeds, ["", *changes], tasks)]
    return np.reshape([run.result() for run in runs], (len(seeds), -1, len(tasks))).swapaxes(0, 1)


def geometric_means(values: np.ndarray) -> np.ndarray:
    return np.exp(np.log(values).mean(0))


def ratio_with_interval(changed: np.ndarray, full: np.ndarray) -> tuple[float, float, float]:
    """Of the geometric means of two arrays [seeds, tasks]. Seeds are resampled within a task."""
    generator = np.random.default_rng(0)

    def resampled(values: np.ndarray) -> np.ndarray:
        seeds = generator.integers(len(values), size=(RESAMPLES, *values.shape))
        return np.log(values)[seeds, np.arange(values.shape[1])].mean((1, 2))

    low, high = np.exp(np.percentile(resampled(changed) - resampled(full), [2.5, 97.5]))
    return np.exp(np.log(changed / full).mean()), low, high


def ranked_rows(
    without: Mapping[str, str],
    found: np.ndarray,
    cells: Callable[[np.ndarray], list[str]],
    higher_is_better: bool,
) -> list[list[str]]:
    """The whole preset, and then its parts, from the one that is missed most."""
    full, *others = found
    rows = []
    for (name, change), changed in zip(without.items(), others, strict=True):
        ratio, low, high = ratio_with_interval(changed, full)
        row = [name, f"`{change}`", *cells(changed), f"{ratio:.2f}x ({low:.2f} to {high:.2f})"]
        rows.append((ratio if higher_is_better else -ratio, row))
    return [["Nothing", "", *cells(full), "1x"], *(row for _, row in sorted(rows))]


def fast(pool: Executor) -> str:
    def cells(steps: np.ndarray) -> list[str]:
        means = [f"{mean / 1000:.0f}k" for mean in geometric_means(steps)]
        return [*means, str((steps >= MAX_STEPS).sum())]

    found = scores(pool, steps_needed, FAST_WITHOUT.values(), FAST_SEEDS, FAST_TASKS)
    tasks = [f"`{task}`" for task in FAST_TASKS]
    header = ["Without", "Change", *tasks, "Capped", "Steps, relative"]
    return table(header, ranked_rows(FAST_WITHOUT, found, cells, higher_is_better=False))


def strong(pool: Executor) -> str:
    def cells(returns: np.ndarray) -> list[str]:
        return list(map(number, geometric_means(returns)))

    found = scores(pool, return_over_run, STRONG_WITHOUT.values(), STRONG_SEEDS, STRONG_TASKS)
    header = ["Without", "Change", *STRONG_TASKS, "Return, relative"]
    return table(header, ranked_rows(STRONG_WITHOUT, found, cells, higher_is_better=True))


def batch_norm(pool: Executor) -> str:
    change = STRONG_WITHOUT["Batch normalisation"]
    full, changed = scores(pool, return_over_run, [change], LARGE_SEEDS, LARGE_TASKS)
    rows = [
        [task, *listed(full[:, column].tolist()), *listed(changed[:, column].tolist())]
        for column, task in enumerate(LARGE_TASKS)
    ]
    return table(["Task", "`strong`, by seed", "Mean", f"`{change}`, by seed", "Mean"], rows)


if __name__ == "__main__":
    publish_chosen({"fast-parts": fast, "strong-parts": strong, "batch-norm": batch_norm}, __doc__)
