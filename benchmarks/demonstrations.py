"""Learns from recorded episodes, and writes those tables of docs/results.md.

    python -m benchmarks.demonstrations [sparse] [offline] [--jobs N]

Results are kept as `benchmarks.learning` keeps them.
"""

import json
import tempfile
from concurrent.futures import Executor
from functools import partial
from statistics import fmean

from benchmarks.harness import number, table
from benchmarks.runs import SEEDS, Result, offpolicy, publish_chosen, python, remembered

DEMONSTRATIONS, EPISODES = 25, 100
TASKS = {
    "FetchPickAndPlace-v4": "pick_and_place",
    "PointMaze, across the large maze": "maze",
}
WAYS = {
    "`demos.path`": "demos demos.path=demos.npz",
    "`demos.path`, with TD3": "demos td3 demos.path=demos.npz",
    "`replay.prefill`": "demos replay.prefill=demos.npz",
    "None": "demos",
}
TEACHER = "fast halfcheetah train.stop_return=4000 eval.every=2000"
OFFLINE = "td3 halfcheetah algo.hidden=256,256 algo.lr=3e-4 algo.batch_size=256 algo.bc_weight=0.4"
OFFLINE += " algo.normalize_obs=true train.offline_updates=50000 train.total_steps=0"


def success(task: str, way: str, seed: int) -> float:
    command = f"{way} env.id=benchmarks.scripted:{task}"

    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            options = {"cwd": scratch, "old_mujoco": task == "pick_and_place"}
            python(f"-m benchmarks.scripted {task} {DEMONSTRATIONS} {seed} demos.npz", **options)
            offpolicy(f"train {command} seed={seed} run_dir=run threads=1", **options)
            return json.loads(offpolicy(f"eval run --json --episodes {EPISODES}", **options))

    return remembered(command, seed, measure)["success_rate"]


def sparse(pool: Executor) -> str:
    rows = []
    for title, task in TASKS.items():
        for name, way in WAYS.items():
            rates = list(pool.map(partial(success, task, way), SEEDS))
            rows.append([title, name, ", ".join(map(number, rates)), number(fmean(rates))])
    return table(["Task", "Demonstrations", "Success rate by seed", "Mean"], rows)


def offline_returns(seed: int) -> Result:
    def measure() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            run = partial(offpolicy, cwd=scratch)
            run(f"train {TEACHER} seed={seed} run_dir=teacher threads=1")
            run("collect teacher rows.npz --steps 200000")
            run(f"train {OFFLINE} demos.path=rows.npz seed={seed} run_dir=offline threads=1")
            from offpolicy import ReplayBuffer

            rewards = ReplayBuffer.load(f"{scratch}/rows.npz")[:]["rewards"]
            scores = {"recorded": 1000 * rewards.mean().item()}
            for name in ("teacher", "offline"):
                scores[name] = json.loads(run(f"eval {name} --json --episodes 20"))["mean_return"]
        return scores

    return remembered(f"{OFFLINE}, from {TEACHER}", seed, measure)


def offline(pool: Executor) -> str:
    results, rows = list(pool.map(offline_returns, SEEDS)), []
    for key, name in (
        ("recorded", "The recorded episodes"),
        ("teacher", "Their policy, without exploration"),
        ("offline", "TD3+BC"),
    ):
        values = [result[key] for result in results]
        rows.append([name, ", ".join(map(number, values)), number(fmean(values))])
    return table(["Policy", "Return by seed", "Mean"], rows)


if __name__ == "__main__":
    publish_chosen({"sparse": sparse, "offline": offline}, __doc__)
