"""Full replay buffers with 17 observations and 6 actions. Times are in microseconds."""

import fcntl
import multiprocessing
import resource
import tempfile
import time

import numpy as np

from benchmarks.jobs.timing import microseconds

OBS, ACTIONS, CAPACITY, FILL = 17, 6, 1_000_000, 10_000
GOAL_ENVS, GOAL_PARTS = 100, {"observation": 11, "achieved_goal": 3, "desired_goal": 3}
random = np.random.default_rng(0)


def floats(*shape):
    return random.random(shape, np.float32)


def rows(count):
    flags = np.zeros(count, bool)
    return (
        floats(count, OBS),
        floats(count, ACTIONS),
        floats(count),
        floats(count, OBS),
        flags,
        flags,
    )


def full_buffer(capacity=CAPACITY, episode_length=None, **options):
    from offpolicy import ReplayBuffer

    buffer, chunk = ReplayBuffer(capacity, OBS, ACTIONS, **options), rows(FILL)
    if episode_length is None:
        for _ in range(capacity // FILL):
            buffer.add(*chunk)
    else:
        _fill_with_episodes(buffer, chunk[0], episode_length)
    return buffer


def _fill_with_episodes(buffer, obs, length):
    """Ten interleaved envs."""
    _, actions, rewards, _, _, truncated = rows(FILL)
    for start in range(0, buffer.capacity, FILL):
        dones = (start + np.arange(FILL)) // 10 % length == length - 1
        buffer.add(obs, actions, rewards, obs, dones, truncated, env_ids=np.arange(FILL) % 10)


def ours(capacity=CAPACITY, batch=256):
    buffer, chunk = full_buffer(capacity), rows(16)
    add = microseconds(lambda: buffer.add(*chunk))
    return {
        "add": add,
        "sample": microseconds(lambda: buffer.sample(batch)),
        "mb": buffer.nbytes / 1e6,
    }


def floor():
    """The same lock, and a bare copy or gather of packed rows: no checks, packing or tensors."""
    ring, chunk, position = floats(CAPACITY, 43), floats(16, 43), [0]
    with tempfile.TemporaryFile() as lock:

        def add():
            fcntl.flock(lock, fcntl.LOCK_EX)
            ring[position[0] : position[0] + 16] = chunk
            position[0] = (position[0] + 16) % CAPACITY
            fcntl.flock(lock, fcntl.LOCK_UN)

        def sample():
            fcntl.flock(lock, fcntl.LOCK_EX)
            ring.take(random.integers(0, CAPACITY, 256), axis=0)
            fcntl.flock(lock, fcntl.LOCK_UN)

        return {"add": microseconds(add), "sample": microseconds(sample)}


def _cpprb(kind):
    import cpprb

    names = ("obs", "act", "rew", "next_obs", "done", "truncated")
    fields = {
        name: {"shape": array.shape[1:] or 1} for name, array in zip(names, rows(1), strict=True)
    }
    buffer = getattr(cpprb, kind)(CAPACITY, fields)
    chunk = dict(zip(names, rows(FILL), strict=True))
    for _ in range(CAPACITY // FILL):
        buffer.add(**chunk)
    return buffer, dict(zip(names, rows(16), strict=True))


def cpprb_shared():
    buffer, chunk = _cpprb("MPReplayBuffer")
    add = microseconds(lambda: buffer.add(**chunk))
    return {"add": add, "sample": microseconds(lambda: buffer.sample(256))}


def cpprb_prioritized():
    buffer, errors = _cpprb("PrioritizedReplayBuffer")[0], floats(256)
    both = microseconds(lambda: buffer.update_priorities(buffer.sample(256)["indexes"], errors))
    return {"sample": both}


def _box(size):
    from gymnasium.spaces import Box

    return Box(-1, 1, (size,))


def stable_baselines():
    from stable_baselines3.common.buffers import ReplayBuffer

    buffer = ReplayBuffer(CAPACITY, _box(OBS), _box(ACTIONS), "cpu", n_envs=16)
    obs, actions, rewards, next_obs, dones, _ = rows(16)
    chunk = (obs, next_obs, actions, rewards, dones, [{}] * 16)
    while not buffer.full:
        buffer.add(*chunk)
    add = microseconds(lambda: buffer.add(*chunk))
    return {"add": add, "sample": microseconds(lambda: buffer.sample(256))}


def torchrl():
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    def tensors(count):
        return TensorDict(dict(zip("oarndt", map(torch.tensor, rows(count)), strict=True)), [count])

    torch.set_num_threads(1)
    buffer, chunk = ReplayBuffer(storage=LazyTensorStorage(CAPACITY)), tensors(FILL)
    for _ in range(CAPACITY // FILL):
        buffer.extend(chunk)
    chunk = tensors(16)
    add = microseconds(lambda: buffer.extend(chunk))
    return {"add": add, "sample": microseconds(lambda: buffer.sample(256))}


def goal_reward(achieved, desired, info):
    return -(np.linalg.norm(achieved - desired, axis=-1) > 0.05).astype(np.float32)


def samplers(episode_length):
    from offpolicy import ReplayBuffer

    plain, errors = full_buffer(episode_length=episode_length), floats(256)
    ranked = full_buffer(episode_length=episode_length, sampler="prioritized")
    goals = ReplayBuffer(CAPACITY, GOAL_PARTS, ACTIONS)
    obs = {name: floats(FILL, size) for name, size in GOAL_PARTS.items()}
    _fill_with_episodes(goals, obs, episode_length)
    calls = {
        "uniform": lambda: plain.sample(256),
        "n_step": lambda: plain.sample(256, n_step=3, gamma=0.99),
        "sequences": lambda: plain.sample_sequences(32, 8),
        "prioritized": lambda: ranked.update_priorities(ranked.sample(256)["serials"], errors),
        "hindsight": lambda: goals.sample(256, hindsight=0.8, compute_reward=goal_reward),
    }
    return {name: microseconds(call) for name, call in calls.items()}


def stable_baselines_hindsight(episode_length):
    from gymnasium.spaces import Dict
    from stable_baselines3 import HerReplayBuffer

    class GoalEnvs:
        def env_method(self, name, *arguments, indices):
            return [goal_reward(*arguments)]

    space = Dict({name: _box(size) for name, size in GOAL_PARTS.items()})
    buffer = HerReplayBuffer(CAPACITY, space, _box(ACTIONS), GoalEnvs(), "cpu", n_envs=GOAL_ENVS)
    obs = {name: floats(GOAL_ENVS, size) for name, size in GOAL_PARTS.items()}
    _, actions, rewards, *_ = rows(GOAL_ENVS)
    for step in range(CAPACITY // GOAL_ENVS):
        dones = np.full(GOAL_ENVS, step % episode_length == episode_length - 1)
        buffer.add(obs, obs, actions, rewards, dones, [{}] * GOAL_ENVS)
    return {"sample": microseconds(lambda: buffer.sample(256))}


def _write_for_a_second(buffer, barrier, results):
    chunk = rows(16)
    barrier.wait()
    results.put(16e6 / microseconds(lambda: buffer.add(*chunk), 1.0))


def writers(count):
    context = multiprocessing.get_context("spawn")
    buffer, barrier, results = full_buffer(), context.Barrier(count), context.Queue()
    arguments = (buffer, barrier, results)
    processes = [context.Process(target=_write_for_a_second, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    total = sum(results.get(timeout=60) for _ in processes)
    for process in processes:
        process.join()
    return {"rows_per_second": total}


def files():
    """A 2 GB buffer: seconds, and the process's peak memory beyond the buffer, in MB."""
    from offpolicy import ReplayBuffer

    buffer = full_buffer(10_500_000)
    size, start = buffer.nbytes, time.perf_counter()
    buffer.save("rows.npz")
    saved = time.perf_counter()
    buffer.close()
    with ReplayBuffer.load("rows.npz"):
        loaded = time.perf_counter()
    beyond = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - size) / 1e6
    return {"gb": size / 1e9, "save": saved - start, "load": loaded - saved, "beyond": beyond}


def image_bytes():
    from offpolicy import ReplayBuffer

    buffer = ReplayBuffer(1000, ((3, 84, 84), np.uint8), ACTIONS)
    return {"per_value": buffer.nbytes / (1000 * 2 * 3 * 84 * 84)}
