"""Many collectors of a slow env, and a report over many runs."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

STEP_SECONDS = 0.01


def sleeping_collectors(backend, count):
    """Env steps a second in a run that learns, at a ratio that leaves the env as the limit."""
    from offpolicy import train

    records = []
    train(
        {"env": {"id": "tests.envs:Counter-v0", "kwargs": {"delay": STEP_SECONDS, "length": 100}}},
        {"collectors": {"backend": backend, "count": count, "cpus": 0.1}, "compile": False},
        {"train": {"total_steps": 600 * count, "learning_starts": 0, "updates_per_step": 0.02}},
        {"algo": {"hidden": [64, 64]}, "eval": {"episodes": 0}, "log": {"every": 100 * count}},
        on_metrics=records.append,
    )
    first, last = records[1], records[-2]
    return {"speed": (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])}


def report(runs, records):
    """Every record has all the tags of a real one, the reported tag among them."""
    from offpolicy import train
    from offpolicy.config.loading import load, to_yaml
    from offpolicy.storage.run_folder import Summary

    real = []
    train("pendulum", "train.total_steps=1100", "eval.episodes=1", on_metrics=real.append)
    line = json.dumps(real[-1] | {"step": "@", "seconds": "@", "eval/mean_reward": "@"}) + "\n"
    line, generator = line.replace('"@"', "%r"), np.random.default_rng(0)
    for number in range(runs):
        folder = Path("many", str(number))
        folder.mkdir(parents=True)
        task, algo = ("pendulum", "hopper")[number % 2], ("sac", "td3")[number // 2 % 2]
        (folder / "config.yaml").write_text(to_yaml(load([task, algo, f"seed={number}"])))
        Summary(folder, "finished").write(durable=False)
        steps, seconds = 100 * np.arange(1, records + 1), generator.random(records).cumsum()
        values = generator.standard_normal(records).cumsum()
        rows = zip(steps.tolist(), seconds.tolist(), values.tolist(), strict=True)
        (folder / "metrics.jsonl").write_text("".join(line % row for row in rows))
    start = time.perf_counter()
    command = [sys.executable, "-m", "offpolicy", "report", "many"]
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "mb": runs * (folder / "metrics.jsonl").stat().st_size / 1e6}
