"""Learns the hard tasks, and writes those tables of docs/results.md.

    python -m benchmarks.hard_tasks SECTION ... [--jobs N]

Results are kept as `benchmarks.learning` keeps them. The runs are timed, on one thread each, so
leave a core free for every job.
"""

from concurrent.futures import Executor
from functools import partial

from benchmarks.harness import number, table
from benchmarks.runs import SEEDS, Result, listed, measured_on, publish_chosen, timed_run

EPISODES = 20
THRESHOLDS = {"Humanoid-v5": 5000, "BipedalWalker-v3": 300}
FRAMES = 100_000
# Returns at 100,000 frames; docs/results.md has the sources.
PEERS = ("DR.Q", "FlashSAC", "XQC", "SimbaV2", "Highest")
PUBLISHED = {
    "Humanoid-v5": (1102, 6138, 3265, 1329, 6138),
    "dog-stand": (687, 537, 611, 453, 687),
    "fish-swim": (109, None, 199, 438, 514),
    "quadruped-run": (845, None, 352, 474, 845),
    # These played no part in tuning.
    "walker-run": (610, None, 661, 680, 723),
    "finger-turn_hard": (269, None, 326, 386, 533),
}


def on_task(task: str) -> str:
    if task == "Humanoid-v5":
        return f"env.id={task} train.total_steps={FRAMES}"
    env = f"env.id=shimmy:dm_control/{task}-v0 env.action_repeat=2"
    return f"{env} train.total_steps={FRAMES // 2}"


def strong_run(task: str, seed: int) -> Result:
    return timed_run(f"strong {on_task(task)} eval.every=50000 eval.episodes=2", seed, EPISODES)


def strong(pool: Executor) -> str:
    runs = {task: pool.map(partial(strong_run, task), SEEDS) for task in PUBLISHED}
    rows, everything = [], []
    for task, pending in runs.items():
        everything += (results := list(pending))
        minutes = number(max(one["seconds"] for one in results) / 60)
        published = [number(value) if value else "" for value in PUBLISHED[task]]
        rows.append([task, minutes, *listed([one["mean_return"] for one in results]), *published])
    header = ["Task", "Longest run, minutes", "Return by seed", "Mean", *PEERS]
    return f"{table(header, rows)}\n\n{measured_on(everything)}"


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
    publish_chosen({"strong": strong, "fast-hard": fast}, __doc__)
