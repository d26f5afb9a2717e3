"""Learns the hard tasks, and writes those tables of docs/results.md.

    python -m benchmarks.hard_tasks SECTION ... [--jobs N]

Results are kept as `benchmarks.learning` keeps them. The runs are timed, on one thread each, so
leave a core free for every job.
"""

from concurrent.futures import Executor
from functools import partial

from benchmarks.harness import number, table
from benchmarks.runs import SEEDS, measured_on, publish_chosen, timed_run

EPISODES = 20
THRESHOLDS = {"Humanoid-v5": 5000, "BipedalWalker-v3": 300}


def fast(pool: Executor) -> str:
    runs = {}
    for task, threshold in THRESHOLDS.items():
        command = f"fast env.id={task} train.stop_return={threshold} train.total_steps=500000"
        runs[task] = pool.map(partial(timed_run, command, episodes=EPISODES), SEEDS)
    rows, everything = [], []
    for task, pending in runs.items():
        everything += (results := list(pending))
        minutes = [
            number(one["seconds"] / 60) + ("" if one["reason"] == "stop_return" else " (missed)")
            for one in results
        ]
        steps = [f"{one['env_steps'] / 1000:.0f}k" for one in results]
        returns = [number(one["mean_return"]) for one in results]
        rows.append([task, f"{THRESHOLDS[task]:,}", *map("; ".join, (minutes, steps, returns))])
    header = ["Task", "Return", "Minutes, by seed", "Env steps", "Fresh episodes"]
    return f"{table(header, rows)}\n\n{measured_on(everything)}"


if __name__ == "__main__":
    publish_chosen({"fast-hard": fast}, __doc__)
