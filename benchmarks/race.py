"""Times `fast` to a return, beside SBX, and writes those tables and the plot of docs/results.md.

    python -m benchmarks.race [TASK ... | cold | sbx]

It needs a quiet machine. Each result is appended to benchmarks/results/learning.jsonl as it comes,
and is not run again; delete its line to repeat it.
"""

import json
import math
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.harness import ROOT, install_peers, job, number, publish, table
from benchmarks.runs import SEEDS, offpolicy, remembered
from offpolicy.config.loading import load


class Task(NamedTuple):
    gamma: float
    threshold: int
    published_steps: int  # that the best published plain SAC needs (thu-ml/tianshou)


TASKS = {
    "halfcheetah": Task(0.98, 5000, 57_000),
    "hopper": Task(0.99, 2500, 97_000),
    "walker2d": Task(0.99, 3000, 255_000),
    "ant": Task(0.98, 3000, 261_000),
}
MAX_SECONDS, FRESH_EPISODES, HELD_SHARE = 600, 20, 0.9
OURS, PEER, PEER_WITH_RECIPE = "offpolicy, `fast`", "SBX, its defaults", "SBX, our recipe"


def command(task):
    return f"fast {task} algo.gamma={TASKS[task].gamma} train.stop_return={TASKS[task].threshold}"


def ours(task, seed, cold=False):
    def measure():
        with tempfile.TemporaryDirectory() as scratch:
            words = f"train {command(task)} seed={seed} train.max_seconds={MAX_SECONDS}"
            variables = {"OFFPOLICY_CACHE": f"{scratch}/cache"} if cold else {}
            if not cold:
                offpolicy(f"{words} compile=true train.total_steps=10100 eval.max_steps=1", scratch)
            start = time.perf_counter()
            offpolicy(f"{words} run_dir=run", scratch, variables=variables)
            seconds = time.perf_counter() - start
            fresh = json.loads(offpolicy(f"eval run --json --episodes {FRESH_EPISODES}", scratch))
            records = map(json.loads, Path(scratch, "run/metrics.jsonl").read_text().splitlines())
        curve = [
            [record["step"], record["seconds"], round(record["eval/mean_reward"], 1)]
            for record in records
            if "eval/mean_reward" in record
        ]
        return {"seconds": seconds, "fresh": fresh["mean_return"], "curve": curve}

    return remembered(command(task) + ", cold cache" * cold, seed, measure)


def sbx_speed(task, repeat):
    """Steps a second with its default networks and batch, on its best number of cores."""

    def speed(env, cores):
        work = {"algo": "sac", "hidden": [256, 256], "batch": 256, "warm_up": 300, "steps": 1200}
        return job("training.peer", peer=True, library="sbx", env=env, cores=cores, **work)()

    def best_cores():
        counts = {min(count, len(os.sched_getaffinity(0))) for count in (1, 2, 4, 8)}
        return {"cores": max(counts, key=lambda count: speed("HalfCheetah-v5", count)["speed"])}

    cores = remembered("SBX's best number of cores", 0, best_cores)["cores"]
    env = load([task]).env.id
    return remembered(f"SBX's speed on {task}", repeat, lambda: speed(env, cores))["speed"]


def sbx(with_recipe):
    config = load(command("halfcheetah").split())
    rules = {"every": config.eval.every, "episodes": config.eval.episodes}
    rules |= {"most_seconds": MAX_SECONDS, "fresh_episodes": FRESH_EPISODES}
    rules |= {
        "threshold": config.train.stop_return,
        "recipe": asdict(config) if with_recipe else None,
    }
    run = job("racing.sbx", peer=True, env=config.env.id, seed=1, **rules)
    return remembered(PEER_WITH_RECIPE if with_recipe else PEER, 1, run)


def counted_seconds(result, task):
    threshold = TASKS[task].threshold
    held = result["curve"][-1][2] >= threshold and result["fresh"] >= HELD_SHARE * threshold
    return result["seconds"] if held else math.inf


def outcome(result, task):
    steps, _, last = result["curve"][-1]
    seconds = number(result["seconds"])
    if counted_seconds(result, task) == math.inf:
        seconds = f"not reached ({number(last)} at {seconds} s)"
    return [seconds, f"{steps // 1000}k", number(result["fresh"])]


def race(task):
    """Our runs, and the peer's estimated seconds. The two sides alternate."""
    runs, speeds = zip(*((ours(task, seed), sbx_speed(task, seed)) for seed in SEEDS), strict=True)
    return runs, median(speeds), TASKS[task].published_steps / median(speeds)


def time_table():
    rows, ratios = [], []
    for task, (gamma, threshold, _) in TASKS.items():
        runs, speed, estimate = race(task)
        seconds = median(counted_seconds(run, task) for run in runs)
        ratios.append(estimate / seconds)
        by_seed = [
            "; ".join(cells) for cells in zip(*(outcome(run, task) for run in runs), strict=True)
        ]
        peer = f"{number(estimate)}, at {number(speed)} steps/s"
        rows.append(
            [
                f"`{task}`",
                gamma,
                f"{threshold:,}",
                *by_seed,
                number(seconds),
                peer,
                f"{ratios[-1]:.1f}x",
            ]
        )
    mean = geometric_mean(ratios) if all(ratios) else 0
    header = [
        "Task",
        "`algo.gamma`",
        "Threshold",
        "Seconds, by seed",
        "Env steps",
        "Fresh episodes",
    ]
    header += ["Median, s", "SBX, estimated, s", "Speed-up"]
    return table(header, [*rows, ["Geometric mean", *[""] * 7, f"{mean:.1f}x"]])


def cheetah_table():
    runs = {
        OURS: ours("halfcheetah", 1),
        f"{OURS}, with an empty compile cache": ours("halfcheetah", 1, cold=True),
        PEER_WITH_RECIPE: sbx(with_recipe=True),
        PEER: sbx(with_recipe=False),
    }
    rows = []
    for name, run in runs.items():
        steps, seconds, _ = run["curve"][-1]
        rows.append([name, *outcome(run, "halfcheetah"), number(steps / seconds)])
    return table(["HalfCheetah, seed 1", "Seconds", "Env steps", "Fresh episodes", "Steps/s"], rows)


def plot():
    import matplotlib
    from matplotlib.figure import Figure

    from offpolicy.experiments.figures import COLOURS, STYLE

    with matplotlib.rc_context(STYLE):
        figure, lines = Figure(figsize=(10, 3), layout="constrained"), {}
        for panel, task in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
            runs, _, estimate = race(task)
            curves = [("offpolicy fast, seeds 1 to 3", COLOURS[0], run) for run in runs]
            if task == "halfcheetah":
                curves += [
                    (PEER_WITH_RECIPE, COLOURS[2], sbx(True)),
                    (PEER, COLOURS[1], sbx(False)),
                ]
            for label, colour, run in curves:
                _, seconds, returns = zip(*run["curve"], strict=True)
                (lines[label],) = panel.plot(seconds, returns, color=colour, linewidth=1.1)
            threshold = TASKS[task].threshold
            panel.axhline(threshold, color="grey", linewidth=0.8, linestyle="--")
            label = "SBX at the threshold, estimated from published steps"
            (lines[label],) = panel.plot(estimate, threshold, "D", color=COLOURS[1])
            panel.set(title=load([task]).env.id, xlabel="Seconds", xscale="log", xlim=(4, 3500))
            panel.xaxis.set_major_formatter("{x:,.0f}")
        figure.axes[0].set_ylabel("Evaluation return")
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(ROOT / "docs" / "race.png", dpi=130)


if __name__ == "__main__":
    parts = {task: lambda task=task: race(task) for task in TASKS}
    parts |= {"cold": lambda: ours("halfcheetah", 1, cold=True), "sbx": cheetah_table}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"no part {sorted(unknown)}; there are {list(parts)}")
    install_peers()
    for name in sys.argv[1:]:
        parts[name]()
    if not sys.argv[1:]:
        publish("results.md", "race", time_table())
        publish("results.md", "race-sbx", cheetah_table())
        plot()
