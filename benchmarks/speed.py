"""Measures speed and memory beside the peers, and writes the tables of docs/performance.md.

python -m benchmarks.speed [SECTION ...]
"""

import os
import sys
import tempfile
from dataclasses import asdict

from benchmarks.features import commands, features, first_run, products
from benchmarks.harness import (
    Sample,
    alternate,
    hardware,
    install_peers,
    job,
    number,
    publish,
    table,
)
from offpolicy.config.loading import load
from tests import namespaces

CORES = len(os.sched_getaffinity(0))
CHEETAH = {"env": "HalfCheetah-v5", "hidden": [256, 256], "batch": 256, "warm_up": 300}
PENDULUM = {"env": "Pendulum-v1", "hidden": [64, 64], "batch": 100, "warm_up": 100}
PEER_NAMES = {"sbx": "SBX", "stable_baselines3": "Stable-Baselines3"}


def versions():
    ours = job("training.versions", names=["torch", "numpy", "gymnasium", "mujoco"])()["text"]
    names = ["stable-baselines3", "sbx-rl", "jax", "cpprb", "torchrl", "tianshou"]
    peers = job("training.versions", peer=True, names=names)()["text"]
    return f"Python {sys.version.split()[0]}, {ours}. Peers: {peers}."


def _compare_training(work, steps, peers, precisions, dims):
    """Rows of one workload. The first run of each side fills its compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"OFFPOLICY_CACHE": cache, "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax"}
        variables |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        short = work["warm_up"] + (400 if work["batch"] > 100 else 1500)
        jobs, cold = {}, {}
        for precision in precisions:
            name, overrides = f"offpolicy, {precision}", [f"precision={precision}"]
            ours = {"variables": variables, **work}
            first = job(
                "training.ours", steps=short, overrides=[*overrides, "compile=true"], **ours
            )
            cold[name] = first()["start_up"]
            jobs[name] = job("training.ours", steps=steps["ours"], overrides=overrides, **ours)
            shape = {key: work[key] for key in ("algo", "hidden", "batch")}
            jobs[f"limit, {name}"] = job(
                "training.limit", bf16=precision == "bf16", **shape, **dims
            )
        for library in peers:
            peer = {"peer": True, "variables": variables, "library": library, **work}
            counts = sorted({1, min(2, CORES), min(4, CORES), CORES})
            trials = {n: job("training.peer", cores=n, steps=short, **peer)() for n in counts}
            best = max(trials, key=lambda n: trials[n]["speed"])
            name = f"{PEER_NAMES[library]}, {best} core{'s' * (best > 1)}"
            cold[name] = trials[1]["start_up"]
            jobs[name] = job("training.peer", cores=best, steps=steps[library], **peer)
        results = alternate(jobs)
    lead = results[f"offpolicy, {precisions[0]}"]
    (sbx,) = (found for name, found in results.items() if name.startswith("SBX"))
    for name in cold:
        found, limit = (
            results[name],
            results.get(f"limit, {name}", results["limit, offpolicy, fp32"]),
        )
        row = [work["algo"].upper(), name, found["speed"], f"{found['speed'] / sbx['speed']:.2f}x"]
        row += [f"{found['speed'] / limit['speed']:.0%} of {number(limit['speed'].median)}"]
        row += [number(found["start_up"].median), number(cold[name])]
        whole = found["process_seconds"]
        yield row, [whole, f"{whole / lead['process_seconds']:.2f}x"]


TRAINING_HEADER = ["", "Trainer", "Updates/s", "Relative to SBX", "Share of the limit"]
TRAINING_HEADER += ["Start-up, s", "With a cold cache, s"]


def halfcheetah():
    precisions = ["fp32", "bf16"] if job("training.has_bf16")()["answer"] else ["fp32"]
    steps = {"ours": 2000, "sbx": 1500, "stable_baselines3": 900}
    dims = {"obs_dim": 17, "action_dim": 6}
    rows = [
        row
        for algo in ("sac", "td3")
        for row, _ in _compare_training(
            CHEETAH | {"algo": algo}, steps, PEER_NAMES, precisions, dims
        )
    ]
    return table(TRAINING_HEADER, rows)


def pendulum():
    steps, dims = {"ours": 10_000, "sbx": 10_000}, {"obs_dim": 3, "action_dim": 1}
    rows = _compare_training(PENDULUM | {"algo": "sac"}, steps, ["sbx"], ["fp32"], dims)
    header = [*TRAINING_HEADER, "Whole process, s", "Relative to ours"]
    return table(header, [row + whole for row, whole in rows])


def fast() -> str:
    sources, warm_up = ["fast", "halfcheetah"], 1000
    with tempfile.TemporaryDirectory() as cache:
        variables = {"OFFPOLICY_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        ours = {"variables": variables, "sources": [*sources, "compile=true"], "warm_up": warm_up}
        cold = job("training.configured", steps=3000, **ours)()["start_up"]
        jobs = {"ours": job("training.configured", steps=40_000, **ours)}
        recipe = asdict(load([*sources, f"train.learning_starts={warm_up}"]))
        for cores in sorted({1, min(2, CORES), CORES}):
            jobs[cores] = job("racing.sbx_speed", peer=True, recipe=recipe, cores=cores, steps=8000)
        ours, *peers = alternate(jobs).values()
    speed = Sample([x / recipe["train"]["updates_per_step"] for x in ours["speed"].values])
    sbx = max((one["speed"] for one in peers), key=lambda sample: sample.median)
    header = ["", "offpolicy", "SBX", "Ratio", "Our start-up, s", "With a cold cache, s"]
    start_up = [number(ours["start_up"].median), number(cold)]
    return table(header, [["Env steps/s", speed, sbx, f"{speed / sbx:.2f}x", *start_up]])


def efficient():
    def run(recipe, steps):
        sources = ["halfcheetah", recipe, "compile=true"]
        return job("training.configured", sources=sources, warm_up=300, steps=steps)

    results = alternate({"sac": run("sac", 2000), "efficient": run("efficient", 3000)})
    plain, tuned = (one["speed"] for one in results.values())
    header = ["", "`sac`", "`efficient`", "Time per step, relative to `sac`"]
    return table(header, [["Env steps/s", plain, tuned, f"{plain / tuned:.2f}x"]])


def replay():
    results = alternate(
        {
            "offpolicy": job("replay.ours"),
            "cpprb `MPReplayBuffer`": job("replay.cpprb_shared", peer=True),
            "Stable-Baselines3 (one process only)": job("replay.stable_baselines", peer=True),
            "TorchRL `LazyTensorStorage`": job("replay.torchrl", peer=True),
            "Floor: the lock and a bare copy": job("replay.floor"),
        }
    )
    ours = results["offpolicy"]
    rows = [
        [
            name,
            *(cell for op in ("add", "sample") for cell in (one[op], f"{one[op] / ours[op]:.2f}x")),
        ]
        for name, one in results.items()
    ]
    return table(
        ["Buffer", "`add` 16, µs", "Relative to ours", "`sample` 256, µs", "Relative to ours"], rows
    )


def samplers():
    results = alternate(
        {
            "few": job("replay.samplers", episode_length=1000),
            "many": job("replay.samplers", episode_length=10),
            "prioritized": job("replay.cpprb_prioritized", peer=True),
            "hindsight": job("replay.stable_baselines_hindsight", peer=True, episode_length=1000),
        }
    )
    few, rows = results["few"], []
    for key, name, peer in (
        ("uniform", "Uniform", None),
        ("n_step", "3-step", None),
        ("sequences", "32 sequences of 8", None),
        ("prioritized", "Prioritised, with its update", "cpprb"),
        ("hindsight", "Hindsight", "Stable-Baselines3"),
    ):
        beside = f"{few[key] / few['uniform']:.2f}x uniform's time"
        if peer:
            theirs = results[key]["sample"]
            beside = f"{peer}: {theirs}, {theirs / few[key]:.2f}x ours"
        rows.append([name, few[key], results["many"][key], beside])
    return table(["Sampler", "1,000 episodes, µs", "100,000 episodes, µs", "Compared with"], rows)


def scaling():
    sizes = alternate(
        {
            "1M rows, batch 256": job("replay.ours"),
            "10M rows, batch 256": job("replay.ours", capacity=10_000_000),
            "1M rows, batch 2,560": job("replay.ours", batch=2560),
        }
    )
    writers = alternate({count: job("replay.writers", count=count) for count in (1, 2, 4)})
    by_size = [
        [name, one["add"], one["sample"], number(one["mb"].median)] for name, one in sizes.items()
    ]
    by_writers = [[count, one["rows_per_second"]] for count, one in writers.items()]
    return "\n\n".join(
        [
            table(["Replay", "`add` 16, µs", "`sample`, µs", "MB"], by_size),
            table(["Writers adding 16 rows at a time", "Rows/s, all together"], by_writers),
        ]
    )


def images() -> str:
    frame, by_size = 84 * 84 * 3, []
    for capacity in (10_000, 100_000):
        held = job("images.memory", capacity=capacity)()
        jobs = {
            "ours": job("images.sampling", capacity=capacity),
            "theirs": job("images.stable_baselines_sampling", peer=True, capacity=capacity),
        }
        ours, theirs = (one["sample"] for one in alternate(jobs).values())
        cost = f"{held['per_step']:,.0f}, {held['per_step'] / frame:.3f}x one frame"
        by_size.append([f"{capacity:,}", f"{held['steps']:,}", cost, ours, theirs])
    sizes = ["Capacity", "Steps held", "Bytes for each step", "`sample`, µs", "Stable-Baselines3's"]
    return table(sizes, by_size)


def encoders() -> str:
    by_side = []
    for side, batch, steps in ((32, 128, 600), (84, 128, 400)):
        work = {"side": side, "batch": batch, "steps": steps}
        jobs = {one: job("images.training", stacked=one, **work) for one in (False, True)}
        shared, separate = (one["speed"] for one in alternate(jobs).values())
        by_side.append([f"{side}x{side}, {batch}", shared, separate, f"{shared / separate:.2f}x"])
    sides = ["Frames, batch", "History and one encoder, updates/s", "A wrapper and two", "Ratio"]
    return table(sides, by_side)


def demos() -> str:
    mixing = []
    for n_step in (1, 3):
        jobs = {one: job("demos.batches", mixed=one, n_step=n_step) for one in (False, True)}
        plain, mixed = (one["batch"] for one in alternate(jobs).values())
        mixing.append([n_step, plain, mixed, f"{mixed / plain:.2f}x"])
    read = {kind: job("demos.reading", kind=kind)() for kind in ("npz", "hdf5")}
    reading = [[kind, number(one["seconds"]), number(one["mb"])] for kind, one in read.items()]
    batches = table(["`algo.n_step`", "A plain batch, µs", "A mixed one", "Ratio"], mixing)
    return f"{batches}\n\n{table(['A source of 2 GB', 'Seconds', 'MB beyond its ring'], reading)}"


def collection():
    rows = []
    for count in (64, 640):
        jobs = {
            name: job(f"envs.{name}", num_envs=count) for name in ("collection", "bare_pendulums")
        }
        ours, bare = alternate(jobs).values()
        share = f"{ours['speed'] / bare['speed']:.0%}"
        rows.append([count, ours["speed"], bare["speed"], share, number(ours["mb"].median)])
    return table(
        ["Envs", "Collector, steps/s", "Bare `SyncVectorEnv`", "Share", "Collector's MB"], rows
    )


def simulators() -> str:
    rows = []
    for name, count, kind, bare_kind in (
        ("Free, beside a bare copy of the rows", 4096, "free", "bare_copy"),
        ("Free, beside a bare copy of the rows", 40_960, "free", "bare_copy"),
        ("EnvPool's HalfCheetah, beside the bare pool", 64, "envpool", "bare_envpool"),
    ):
        jobs = {one: job(f"simulators.{one}", num_envs=count) for one in (kind, bare_kind)}
        ours, bare = (one["speed"] for one in alternate(jobs).values())
        rows.append([name, f"{count:,}", ours, bare, f"{ours / bare:.0%}"])
    return table(["Simulator", "Envs", "Collector, rows/s", "Bare", "Share"], rows)


def collectors():
    rows = []
    for backend in ("process", "ray"):
        if backend == "ray" and (reason := namespaces.why_not()):
            print(f"skipping Ray: {reason}", file=sys.stderr)
            continue
        options = {"backend": backend, "isolated": backend == "ray"}
        jobs = {n: job("experiments.sleeping_collectors", count=n, **options) for n in (1, 8)}
        one, eight = (found["speed"] for found in alternate(jobs).values())
        rows.append([f"`{backend}`", one, eight, f"{eight / one / 8:.0%}"])
    return table(["Backend", "1 collector, steps/s", "8 collectors", "Share of linear"], rows)


def report():
    (found,) = alternate({"": job("experiments.report", runs=100, records=10_000)}).values()
    size = f"100 runs of 10,000 records, {number(found['mb'].median)} MB"
    return table(["`offpolicy report`", "Seconds"], [[size, found["seconds"]]])


def memory():
    found = job("training.full_run", capacity=10**6, steps=1_400_000, num_envs=16)()
    run = {name: number(value) for name, value in found.items()}
    files = alternate({"files": job("replay.files")})["files"]
    replay_mb, raw_mb = job("replay.ours")()["mb"], 4 * (2 * 17 + 6 + 3)
    big = f"a {files['gb'].median:.1f} GB buffer"
    rows = [
        [
            "Replay of 1M HalfCheetah rows, MB",
            f"{replay_mb:.0f}, {replay_mb / raw_mb:.2f}x its raw floats",
        ],
        ["All processes of that run once the replay is full, MB", run["when_full"]],
        [f"The same at step {run['later_step']}, MB", run["later"]],
        ["From `offpolicy resume` to the running loop, s", run["resume"]],
        ["The learner's peak memory while resuming, replay included, MB", run["resume_peak"]],
        [f"Saving {big}, s", files["save"]],
        ["Loading it, s", files["load"]],
        ["Peak memory beyond the buffer for both, Python included, MB", files["beyond"]],
        [
            "Bytes for each value of a 3x84x84 image",
            f"{job('replay.image_bytes')()['per_value']:.3f}",
        ],
    ]
    return table(["What", "Measured"], rows)


def vector_envs():
    kinds = {"HalfCheetah-v5": "HalfCheetah-v5", "images": "84x84x3 images"}
    kinds |= {"computing": "1 ms of computing", "sleeping": "1 ms of waiting"}
    libraries = ("ours", "SyncVectorEnv", "AsyncVectorEnv", "tianshou")
    rows = []
    for kind, name in kinds.items():
        jobs = {
            one: job("envs.vector", peer=one == "tianshou", library=one, kind=kind)
            for one in libraries
        }
        ours, *others = (one["speed"] for one in alternate(jobs).values())
        rows.append([name, ours, *(f"{other}, ours {ours / other:.2f}x" for other in others)])
    header = [
        "8 envs, steps/s",
        "`ShmemVectorEnv`",
        "`SyncVectorEnv`",
        "`AsyncVectorEnv`",
        "Tianshou's",
    ]
    return table(header, rows)


def rollout_ring():
    jobs = {through: job("envs.rollouts", through=through) for through in ("ring", "queue")}
    ring, queue = (one["speed"] for one in alternate(jobs).values())
    header = ["", "`RolloutRingBuffer`", "`multiprocessing.Queue`", "Ratio"]
    return table(header, [["10 MB rollouts a second", ring, queue, f"{ring / queue:.1f}x"]])


SECTIONS = [versions, halfcheetah, pendulum, fast, efficient, replay, samplers, scaling]
SECTIONS += [images, encoders, demos, collection, simulators, memory, vector_envs, rollout_ring]
SECTIONS += [commands, features, first_run, products, collectors, report]

if __name__ == "__main__":
    known = {section.__name__: section for section in SECTIONS}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"no section {sorted(unknown)}; there are {list(known)}")
    install_peers()
    for name in sys.argv[1:] or known:
        machine = "" if name == "versions" else f"\n\nMeasured on: {hardware()}."
        publish("performance.md", name, known[name]() + machine)
