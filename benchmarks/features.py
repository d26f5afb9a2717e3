"""Times each command and each feature beside its floor. `benchmarks.speed` runs these sections."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.harness import alternate, job, number, table
from benchmarks.runs import offpolicy

JOBS = "benchmarks.jobs.features"
PLAYED_STEPS = 10_000


class Size(NamedTuple):
    """No preset was tuned to either."""

    env: str  # for the commands
    env_shape: tuple[int, int]
    width: int  # of the idle task's observations; it has a quarter as many actions
    side: int
    hidden: list[int]
    batch: int
    rows: int  # that a run has stored
    updates: int  # that are timed, or with a feature as much arithmetic


SMALL = Size("Swimmer-v5", (8, 2), 12, 24, [64, 64], 64, 10_000, 15_000)
LARGE = Size("HumanoidStandup-v5", (348, 17), 160, 64, [512, 512], 384, 100_000, 500)


def _command(words: str, before: Callable[[], object] = lambda: None) -> Callable[[], Any]:
    def run() -> dict[str, float]:
        before()
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            offpolicy(words, scratch)
            return {"process_seconds": time.perf_counter() - start}

    return run


def _commands(size: Size, scratch: str) -> Iterator[tuple[str, float, float]]:
    run, copy, (width, actions) = f"{scratch}/run", f"{scratch}/copy", size.env_shape
    hidden = ",".join(map(str, size.hidden))
    settings = f"env.id={size.env} algo.hidden=[{hidden}] eval.episodes=0 compile=false"
    filled = f"train.learning_starts={size.rows - 1} train.total_steps={size.rows}"
    offpolicy(f"train {settings} {filled} run_dir={run}", scratch)
    brief = f"{settings} train.learning_starts=10 train.total_steps=11"

    def fresh_copy() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(run, copy)

    bare = partial(job, "features.bare", env_id=size.env)
    floors = {"start": bare(steps=11), "play": bare(steps=PLAYED_STEPS), "torch": bare()}
    floors["onnx"] = bare(imports=["onnx", "onnxruntime"])
    more = f"train.total_steps={size.rows + 1}"
    floors["python"] = job("training.versions", names=[])
    works = {
        "`offpolicy config`": (_command(f"config {settings}"), "python"),
        "`offpolicy train`, with one update": (_command(f"train {brief}"), "start"),
        "`train()`, the same": (job("features.train", words=brief.split()), "start"),
        "`offpolicy resume`, the same": (_command(f"resume {copy} {more}", fresh_copy), "start"),
        "`offpolicy eval`": (_command(f"eval {run} --episodes {PLAYED_STEPS // 1000}"), "play"),
        "`offpolicy collect`": (_command(f"collect {run} out --steps {PLAYED_STEPS}"), "play"),
        "`offpolicy export`": (_command(f"export {run} out.onnx"), "onnx"),
        "`load_policy()`": (job("features.load", run=run), "torch"),
    }
    found = alternate(floors | {name: work for name, (work, _) in works.items()})
    seconds = {name: one["process_seconds"].median for name, one in found.items()}
    for name, (_, floor) in works.items():
        yield f"{name}, s", seconds[name], seconds[floor]
    shapes = {"width": width, "hidden": size.hidden, "actions": actions}
    calls = {
        "A call of that policy, µs": job("features.acting", run=run, **shapes),
        "Reading demonstrations, s": job("features.demonstrations", rows=size.rows, width=width),
    }
    for name, one in alternate(calls).items():
        yield name, one["ours"].median, one["floor"].median


def commands() -> str:
    rows: dict[str, list[str]] = {}
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as scratch:
            for name, ours, floor in _commands(size, scratch):
                rows.setdefault(name, [name]).extend([number(ours), f"{ours / floor:.1f}x"])
    return table(["", "Small", "Over its floor", "Large", "Over its floor"], list(rows.values()))


def _features(size: Size) -> dict[str, list[Any]]:
    return {
        "None": [],
        "`env.history=5`": ["env.history=5"],
        "The same with `algo.encoder=gru`": ["env.history=5", "algo.encoder=gru"],
        "Images, with one encoder": [f"env.kwargs.side={size.side}", "algo.shared_encoder=true"],
        "Priorities": ["replay.sampler=prioritized"],
        "Hindsight": ["env.kwargs.goals=true", "replay.hindsight=0.8"],
        "Mixed actions": ["env.discrete_actions={0: 3}"],
        "Mirroring": [f"algo.symmetry={JOBS}:mirror"],
        "A base policy": [f"env.base_policy={JOBS}:base"],
    }


def _idle(size: Size) -> dict[str, Any]:
    task = {"width": size.width, "actions": size.width // 4}
    return {
        "env": {"id": f"{JOBS}:Idle", "kwargs": task},
        "algo": {"hidden": size.hidden, "batch_size": size.batch},
        "replay": {"capacity": 20_000},
        "eval": {"episodes": 0},
    }


def features() -> str:
    rows: dict[str, list[str]] = {}
    for size in (SMALL, LARGE):
        runs = {name: [_idle(size), *settings] for name, settings in _features(size).items()}
        flops = {name: job("features.arithmetic", sources=x)()["flops"] for name, x in runs.items()}
        jobs = {}
        for name, sources in runs.items():
            steps = 600 + max(round(size.updates * flops["None"] / flops[name]), 100)
            work = {"sources": [*sources, "compile=true"], "warm_up": 400, "steps": steps}
            jobs[name] = job("training.configured", **work)
        found = alternate(jobs)
        for name, one in found.items():
            ratios = found["None"]["speed"] / one["speed"], flops[name] / flops["None"]
            cells = [number(one["speed"].median), *(f"{ratio:.2f}x" for ratio in ratios)]
            rows.setdefault(name, [name]).extend(cells)
    each = ["Time", "Arithmetic"]
    header = ["Feature", "Small, updates/s", *each, "Large, updates/s", *each]
    return table(header, list(rows.values()))


def first_run() -> str:
    run = _command("train fast halfcheetah train.total_steps=70000")
    with tempfile.TemporaryDirectory() as cache:
        variables = {
            "OFFPOLICY_CACHE": f"{cache}/steps",
            "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch",
        }

        def from_nothing() -> dict[str, float]:
            for folder in variables.values():
                shutil.rmtree(folder, ignore_errors=True)
            return run()

        with patch.dict(os.environ, variables):
            found = alternate({"empty": from_nothing, "warm": run})
    empty, warm = (one["process_seconds"] for one in found.values())
    return table(
        ["", "Empty cache", "Warm", "Ratio"], [["Seconds", empty, warm, f"{empty / warm:.1f}x"]]
    )


def products() -> str:
    rows = []
    for width, batch, bf16 in ((64, 100, False), (256, 256, False), (256, 256, True)):
        found = job("products.update", width=width, batch=batch, bf16=bf16)()
        name = f"2x{width}, batch {batch}, {'bf16' if bf16 else 'fp32'}"
        lost = f"{1 - found['torch'] / found['ours']:.0%}"
        rows.append([name, number(found["ours"]), number(found["torch"]), lost])
    return table(
        ["SAC on one core", "Our kernels, updates/s", "Torch's", "Lost without ours"], rows
    )
