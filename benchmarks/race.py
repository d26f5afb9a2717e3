"""Times `fast` to a return, beside SBX, and writes those tables and the plot of docs/results.md.

    python -m benchmarks.race [--tasks TASK ...] [--trainers TRAINER ...]

It needs a quiet machine. Each result is appended to benchmarks/results/learning.jsonl as it comes,
and is not run again on the same kind of machine; delete its line to repeat it. A row of the tables
comes from one machine, so the tasks may be timed apart. With no task, it only writes the tables.
"""

import argparse
import json
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.harness import ROOT, hardware, install_peers, job, number, publish, table
from benchmarks.runs import Result, all_results, offpolicy, recalled, remembered
from offpolicy.config.loading import load

THRESHOLDS = {"halfcheetah": 5000, "hopper": 2500, "walker2d": 3000, "ant": 3000}
MAX_SECONDS, FRESH_EPISODES, HELD_SHARE = 600, 20, 0.9
DEFAULTS_PATIENCE = 20  # times our median


def command(task: str) -> str:
    return f"fast {task} train.stop_return={THRESHOLDS[task]}"


def run_ours(task: str, seed: int) -> Result:
    words = f"train {command(task)} seed={seed} train.max_seconds={MAX_SECONDS}"
    with tempfile.TemporaryDirectory() as scratch:
        offpolicy(f"{words} compile=true train.total_steps=10100 eval.max_steps=1", scratch)
        start = time.perf_counter()
        offpolicy(f"{words} run_dir=run", scratch)
        seconds = time.perf_counter() - start
        fresh = json.loads(offpolicy(f"eval run --json --episodes {FRESH_EPISODES}", scratch))
        records = map(json.loads, Path(scratch, "run/metrics.jsonl").read_text().splitlines())
    curve = [
        [record["step"], record["seconds"], round(record["eval/mean_reward"], 1)]
        for record in records
        if "eval/mean_reward" in record
    ]
    return {"seconds": seconds, "fresh": fresh["mean_return"], "curve": curve}


def run_sbx(task: str, seed: int, with_recipe: bool) -> Result:
    config = load(command(task).split())
    recipe = asdict(config) if with_recipe else None
    patience: float = MAX_SECONDS
    if not with_recipe:
        patience = DEFAULTS_PATIENCE * median_seconds("ours", task, hardware())
    rules = {"env": config.env.id, "seed": seed, "recipe": recipe, "most_seconds": patience}
    rules |= {"episodes": config.eval.episodes, "fresh_episodes": FRESH_EPISODES}
    with tempfile.TemporaryDirectory() as cache:
        variables = {"JAX_COMPILATION_CACHE_DIR": cache}
        variables |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        sbx = partial(job, "racing.sbx", peer=True, variables=variables, **rules)
        warm_up = config.train.learning_starts if with_recipe else 100
        sbx(every=warm_up + 200, threshold=-math.inf)()  # fills its compile cache, as ours is
        return sbx(every=config.eval.every, threshold=THRESHOLDS[task])()


class Trainer(NamedTuple):
    label: str
    seeds: range
    run: Callable[[str, int], Result]


TRAINERS = {
    "ours": Trainer("offpolicy", range(1, 6), run_ours),
    "recipe": Trainer("SBX, our recipe", range(1, 4), partial(run_sbx, with_recipe=True)),
    "defaults": Trainer("SBX, its defaults", range(1, 2), partial(run_sbx, with_recipe=False)),
}


def name_of(trainer: str, task: str, machine: str) -> str:
    """It has the machine, so that times from two machines are never compared."""
    return f"{TRAINERS[trainer].label}: {command(task)}, on {machine}"


def results(trainer: str, task: str, machine: str = "") -> list[Result]:
    """Those of all its seeds, or none. By default they are from the task's machine."""
    name = name_of(trainer, task, machine or machine_for(task))
    found = [recalled(name, seed) for seed in TRAINERS[trainer].seeds]
    return found if all(found) else []


@cache
def machine_for(task: str) -> str:
    """The one that has timed the most trainers on it, and of those the latest."""
    ours = name_of("ours", task, "")
    names = [result["command"] for result in reversed(all_results())]
    machines = dict.fromkeys(name.removeprefix(ours) for name in names if name.startswith(ours))

    def trainers_timed(machine: str) -> int:
        return sum(bool(results(trainer, task, machine)) for trainer in TRAINERS)

    return max(machines, key=trainers_timed, default=hardware())


def machines() -> str:
    tasks = defaultdict(list)
    for task in THRESHOLDS:
        tasks[machine_for(task)].append(load([task]).env.id)
    return " ".join(f"{', '.join(ids)} measured on: {machine}." for machine, ids in tasks.items())


def counted_seconds(result: Result, task: str) -> float:
    threshold = THRESHOLDS[task]
    held = result["curve"][-1][2] >= threshold and result["fresh"] >= HELD_SHARE * threshold
    return result["seconds"] if held else math.inf


def median_seconds(trainer: str, task: str, machine: str = "") -> float:
    if not (runs := results(trainer, task, machine)):
        raise SystemExit(f"time {trainer} on {task} first")
    return median(counted_seconds(run, task) for run in runs)


def least_seconds(trainer: str, task: str) -> float:
    """The median, with a run that missed counted at the time when it stopped."""
    return median(run["seconds"] for run in results(trainer, task))


def medians() -> str:
    def seconds(trainer: str, task: str) -> tuple[float, bool]:
        missed = median_seconds(trainer, task) == math.inf
        return (least_seconds if missed else median_seconds)(trainer, task), missed

    def cell(trainer: str, tasks: list[str]) -> str:
        if not all(results(one, task) for one in (trainer, "ours") for task in tasks):
            return "not measured"
        times, missed = zip(*(seconds(trainer, task) for task in tasks), strict=True)
        text = "over " * any(missed) + f"{number(geometric_mean(times))} s"
        ours = geometric_mean(median_seconds("ours", task) for task in tasks)
        return text if trainer == "ours" else f"{text} ({geometric_mean(times) / ours:.1f}x)"

    rows = [
        [load([task]).env.id, f"{threshold:,}", *(cell(one, [task]) for one in TRAINERS)]
        for task, threshold in THRESHOLDS.items()
    ]
    rows.append(["Geometric mean", "", *(cell(one, list(THRESHOLDS)) for one in TRAINERS)])
    return table(["Task", "Return", *(one.label for one in TRAINERS.values())], rows)


def by_seed() -> str:
    def cells(run: Result, task: str) -> list[str]:
        missed = counted_seconds(run, task) == math.inf
        steps = f"{run['curve'][-1][0] // 1000}k"
        return [number(run["seconds"]) + " (missed)" * missed, steps, number(run["fresh"])]

    rows = []
    for task, trainer in product(THRESHOLDS, TRAINERS):
        if runs := results(trainer, task):
            columns = zip(*(cells(run, task) for run in runs), strict=True)
            rows.append([f"`{task}`", TRAINERS[trainer].label, *map("; ".join, columns)])
    return table(["Task", "Trainer", "Seconds, by seed", "Env steps", "Fresh episodes"], rows)


def plot() -> None:
    import matplotlib
    from matplotlib.figure import Figure

    from offpolicy.experiments.figures import COLOURS, STYLE

    with matplotlib.rc_context(STYLE):
        figure, lines = Figure(figsize=(10, 3), layout="constrained"), {}
        panels = figure.subplots(1, len(THRESHOLDS), sharex=True)
        for panel, (task, threshold) in zip(panels, THRESHOLDS.items(), strict=True):
            for (trainer, (label, *_)), colour in zip(TRAINERS.items(), COLOURS, strict=False):
                for run in results(trainer, task):
                    _, seconds, returns = zip(*run["curve"], strict=True)
                    (lines[label],) = panel.plot(seconds, returns, color=colour, linewidth=1.1)
            panel.axhline(threshold, color="grey", linewidth=0.8, linestyle="--")
            panel.set(title=load([task]).env.id, xlabel="Seconds", xscale="log")
            panel.xaxis.set_major_formatter("{x:,.0f}")
        panels[0].set_ylabel("Evaluation return")
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(ROOT / "docs" / "race.png", dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=THRESHOLDS, default=THRESHOLDS)
    parser.add_argument("--trainers", nargs="*", choices=TRAINERS, default=TRAINERS)
    chosen = parser.parse_args()
    if set(chosen.trainers) - {"ours"}:
        install_peers()
    for task, trainer in product(chosen.tasks, chosen.trainers):
        for seed in TRAINERS[trainer].seeds:
            remembered(
                name_of(trainer, task, hardware()), seed, partial(TRAINERS[trainer].run, task, seed)
            )
    publish("results.md", "race", f"{medians()}\n\n{machines()}")
    publish("results.md", "race-seeds", by_seed())
    plot()
