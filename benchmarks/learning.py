"""Trains presets over seeds, and writes the tables of docs/results.md.

    python -m benchmarks.learning SECTION ... [--jobs N]

Each result is appended to benchmarks/results/learning.jsonl as it comes, and is not run again.
Delete its line to repeat it. A score is the final policy's, on episodes that training never saw.
"""

from functools import partial

from benchmarks.harness import table
from benchmarks.runs import SEEDS, listed, publish_chosen, timed_run

PIXELS = "env.id=tests.envs:Spot-v0 algo.hidden=64,64 algo.batch_size=64 algo.lr=1e-3"
PIXELS += " algo.gamma=0.5 algo.image_shift=1 algo.initial_alpha=0.1 replay.capacity=4000"
PIXELS += " train.total_steps=4000"
SMALL_GPU = "gpu pendulum algo.actor_hidden=64,64 algo.batch_size=256 env.num_envs=16"
SMALL_GPU += " train.updates_per_step=0.25 train.learning_starts=1000 train.total_steps=24000"
TD3_AS_ITS_CODE = "td3 halfcheetah algo.hidden=256,256 algo.lr=3e-4 algo.batch_size=256"


def at_100k(*commands):
    return {f"{command} train.total_steps=100000": SEEDS for command in commands}


# For each section: the measure, the episodes behind a score, and the commands with their seeds.
SECTIONS = {
    "parity": (
        "mean_return",
        20,
        at_100k("halfcheetah algo.lr=1e-3", "td3 halfcheetah", TD3_AS_ITS_CODE),
    ),
    "parity-hopper": ("mean_return", 20, at_100k("hopper algo.lr=1e-3")),
    "efficient": ("mean_return", 20, at_100k("efficient halfcheetah", "efficient walker2d")),
    "fast-untuned": (
        "mean_return",
        20,
        at_100k("fast env.id=InvertedDoublePendulum-v5", "fast env.id=Reacher-v5"),
    ),
    "pendulum": ("mean_return", 20, dict.fromkeys(("pendulum", "td3 pendulum"), SEEDS)),
    "gpu": ("mean_return", 20, dict.fromkeys((SMALL_GPU, f"td3 {SMALL_GPU}"), SEEDS)),
    "tasks": (
        "mean_return",
        20,
        dict.fromkeys(("cartpole", "mountaincar", "lunarlander", "dmc-cartpole", PIXELS), SEEDS),
    ),
    "goals": (
        "success_rate",
        100,
        {
            f"{task}{change}": SEEDS
            for task in ("fetchreach", "pointmaze")
            for change in ("", " replay.hindsight=0")
        },
    ),
}


def scores(section, pool):
    measure, episodes, commands = SECTIONS[section]
    futures = {
        command: [pool.submit(timed_run, command, seed, episodes) for seed in seeds]
        for command, seeds in commands.items()
    }
    rows = []
    for command, pending in futures.items():
        results = [future.result() for future in pending]
        values = [result[measure] for result in results]
        rows.append([f"`{command}`", f"{results[0]['env_steps']:,}", *listed(values)])
    name = "Return" if measure == "mean_return" else "Success rate"
    return table(
        ["`offpolicy train`", "Env steps", f"{name} by seed, {episodes} episodes", "Mean"], rows
    )


if __name__ == "__main__":
    publish_chosen({name: partial(scores, name) for name in SECTIONS}, __doc__)
