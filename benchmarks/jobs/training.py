"""Whole training loops: one env, one update a step, no evaluation."""

import os
import time
from functools import partial

STARTED = time.perf_counter()
SETTLING = 200  # updates before the steady part


def ours(algo, env, hidden, batch, warm_up, steps, overrides=()):
    sizes = {"hidden": hidden, "batch_size": batch, "lr": 1e-3}
    return configured([algo, {"env": {"id": env}, "algo": sizes}, *overrides], warm_up, steps)


def configured(sources, warm_up, steps):
    from offpolicy import train

    records = []
    train(
        {"device": "cpu"},  # unless a source names another
        *sources,
        {"train": {"total_steps": steps, "learning_starts": warm_up}, "eval": {"episodes": 0}},
        {"log": {"every": 100}},
        on_metrics=lambda record: records.append(record | {"at": time.perf_counter()}),
    )
    first = next(record for record in records if record["train/n_updates"] >= SETTLING)
    updates = records[-1]["train/n_updates"] - first["train/n_updates"]
    return _result(first["at"], records[-1]["at"], updates) | {"compiled": first["time/compiled"]}


def peer(library, cores, algo, env, hidden, batch, warm_up, steps):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import gymnasium
    import numpy as np
    import torch
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(cores)
    env = gymnasium.make(env)
    options = {"learning_starts": warm_up, "batch_size": batch, "learning_rate": 1e-3}
    if algo == "td3":
        zeros = np.zeros(env.action_space.shape)
        options["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    kind = getattr(__import__(library), algo.upper())
    model = kind("MlpPolicy", env, policy_kwargs={"net_arch": hidden}, device="cpu", **options)
    model.learn(warm_up + SETTLING)
    start, before = time.perf_counter(), model._n_updates
    model.learn(steps - warm_up - SETTLING, reset_num_timesteps=False)
    model.predict(env.observation_space.sample())  # JAX computes asynchronously
    return _result(start, time.perf_counter(), model._n_updates - before)


def _result(start, end, updates):
    speed = updates / (end - start)
    return {"speed": speed, "start_up": start - STARTED - SETTLING / speed}


def limit(algo, obs_dim, action_dim, hidden, batch, bf16=False):
    """Updates a second if only the products took time, with each core at one thread's best rate."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.jobs.timing import microseconds
    from collectors.envs.spaces import Part, Spaces
    from learners.settings import Settings
    from offpolicy.algorithms import learner_class

    parts, ones = (Part((), "vector", (obs_dim,), "float32"),), (1.0,) * action_dim
    actions = {"action_shape": (action_dim,), "action_dtype": "float32", "low": ones, "high": ones}
    spaces = Spaces(parts, (), discrete=False, **actions)
    settings = Settings(hidden=tuple(hidden), policy_delay=2 if algo == "td3" else 1)
    learner = learner_class(algo)(spaces, settings, "cpu")
    rows = {name: torch.zeros(batch) for name in ("rewards", "dones", "truncated")}
    rows |= dict.fromkeys(("obs", "next_obs"), torch.zeros(batch, obs_dim))
    with FlopCounterMode(display=False) as counter:
        for _ in range(2):
            learner.update(rows | {"actions": torch.zeros(batch, action_dim)})
    torch.set_num_threads(1)
    square = torch.randn(256, 256).to(torch.bfloat16 if bf16 else torch.float32)
    out = torch.empty_like(square)
    products = [partial(torch.mm, square, square, out=out)]
    if not bf16:  # on AMD's CPUs, oneDNN is twice as fast as the MKL behind `mm`
        products.append(partial(torch.nn.functional.linear, square.to_mkldnn(), square.to_mkldnn()))
    best = min(microseconds(product, 0.2) for product in products for _ in range(5))
    rate = len(os.sched_getaffinity(0)) * 2 * 256**3 / best * 1e6
    return {"speed": rate / (counter.get_total_flops() / 2), "gflops": rate / 1e9}


def has_bf16():
    import torch

    from offpolicy.training import device

    return {"answer": device.has_bf16(torch.device("cpu"))}


def versions(names):
    from importlib.metadata import version

    return {"text": ", ".join(f"{name} {version(name)}" for name in names)}


def full_run(capacity, steps, num_envs):
    """Memory while a HalfCheetah run fills its replay and goes on; and its resume."""
    import subprocess
    import sys

    import psutil

    from offpolicy import train

    memory = {}

    def note_memory(record):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        memory[record["step"]] = sum(one.memory_full_info().pss for one in family) / 1e6

    train(
        "halfcheetah",
        {"env": {"num_envs": num_envs}, "replay": {"capacity": capacity}, "run_dir": "run"},
        {"train": {"total_steps": steps, "updates_per_step": 0.001}, "compile": False},
        {"collectors": {"count": 2, "max_lead": 4096}, "eval": {"episodes": 0}},
        {"log": {"every": capacity // 10}, "checkpoint": {"every": 0}},
        on_metrics=note_memory,
    )
    start = time.perf_counter()
    more = [f"train.total_steps={steps + 4000}"]
    command = [sys.executable, "-m", "offpolicy", "resume", "run"]
    with subprocess.Popen([*command, *more], stderr=subprocess.PIPE, text=True) as resumed:
        for line in resumed.stderr:
            if "writing to" in line:  # said as the loop begins
                resume_seconds = time.perf_counter() - start
                status = open(f"/proc/{resumed.pid}/status").read()  # noqa: SIM115
                peak = int(status.split("VmHWM:")[1].split()[0]) / 1e3
    last_live = max(step for step in memory if step < steps)
    found = {"when_full": memory[capacity], "later": memory[last_live], "later_step": last_live}
    return found | {"resume": resume_seconds, "resume_peak": peak}
