"""Ranks the parts of `strong` with a fractional factorial experiment, for docs/results.md.

    python -m benchmarks.factorial strong-parts [--jobs N]

Each of a task's 16 runs keeps a different set of the eight parts, and every part is in half of
them. So every run informs every part, and no ratio rests on one run of the whole preset. Results
are kept as `benchmarks.learning` keeps them.
"""

from concurrent.futures import Executor
from itertools import compress, product

import numpy as np

from benchmarks.hard_tasks import EPISODES, on_task
from benchmarks.harness import number, table
from benchmarks.runs import Result, measured_on, publish_chosen, timed_run

TASKS = ("dog-stand", "fish-swim", "quadruped-run")
WITHOUT = {
    "Batch normalisation": "algo.batch_norm=false",
    "The categorical critic": "algo.atoms=null",
    "Recent rows": "replay.recent=0",
    "Held noise": "algo.noise_hold=1",
    "Less pessimism": "algo.pessimism=1",
    "2-step returns": "algo.n_step=1",
    "The second update": "train.updates_per_step=1",
    "The cosine schedule": "algo.lr_schedule=constant algo.final_lr=0",
}
# [runs, parts]: 1 keeps a part, and -1 takes it away. This is the 2^(8-4) design of resolution IV,
# in which no interaction of two parts is mistaken for the effect of a third.
DESIGN = np.array(
    [
        (a, b, c, d, b * c * d, a * c * d, a * b * c, a * b * d)
        for a, b, c, d in product((1, -1), repeat=4)
    ]
)
SEEDS = range(301, 301 + len(DESIGN))
STUDENT_T = 2.08  # for a 95% interval with 21 degrees of freedom: 16 - 9 in each of three tasks


def run(task: str, signs: np.ndarray, seed: int) -> Result:
    rules = "eval.every=50000 eval.episodes=1 eval.background=false collectors.count=0 compile=true"
    changes = compress(WITHOUT.values(), signs < 0)
    return timed_run(" ".join(["strong", on_task(task), rules, *changes]), seed, EPISODES)


def effects(values: np.ndarray) -> tuple[np.ndarray, float]:
    """What keeping each part adds to `values` [runs, tasks], as [parts, tasks].

    Also the half-width of the interval around a part's mean over the tasks. Whatever the parts
    alone do not explain counts as noise, their interactions too.
    """
    runs, parts = DESIGN.shape
    slopes = DESIGN.T @ values / runs
    residuals = values - values.mean(0) - DESIGN @ slopes
    variance = (residuals**2).sum(0).mean() / (runs - parts - 1)
    return 2 * slopes, 2 * STUDENT_T * np.sqrt(variance / values.size)


def ranking(returns: np.ndarray) -> str:
    gains, margin = effects(np.log(returns))
    rows = []
    for gain, (name, change) in sorted(
        zip(gains, WITHOUT.items(), strict=True), key=lambda part: -part[0].mean()
    ):
        ratio, low, high = np.exp(gain.mean() + np.array([0, -margin, margin]))
        cells = [f"{one:.2f}x" for one in np.exp(gain)]
        rows.append([name, f"`{change}`", *cells, f"{ratio:.2f}x ({low:.2f} to {high:.2f})"])
    return table(["Part", "Taken away by", *TASKS, "All three"], rows)


def every_run(returns: np.ndarray) -> str:
    rows = [
        [str(seed), ", ".join(compress(WITHOUT, signs < 0)).lower() or "nothing", *map(number, row)]
        for seed, signs, row in zip(SEEDS, DESIGN, returns, strict=True)
    ]
    return table(["Seed", "Without", *TASKS], rows)


def strong(pool: Executor) -> str:
    plan = product(TASKS, zip(DESIGN, SEEDS, strict=True))
    pending = [pool.submit(run, task, signs, seed) for task, (signs, seed) in plan]
    results = [one.result() for one in pending]
    returns = np.reshape([one["mean_return"] for one in results], (len(TASKS), -1)).T
    return "\n\n".join([ranking(returns), every_run(returns), measured_on(results)])


if __name__ == "__main__":
    publish_chosen({"strong-parts": strong}, __doc__)
