import copy
import multiprocessing
import sys
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from collectors.shmem import workers
from collectors.support import machine
from collectors.support.process import pickled
from offpolicy import ShmemVectorEnv
from tests.envs import NESTED, OBSERVATION_SPACES, Counter, Sampled, Scripted

pytestmark = pytest.mark.slow
BOX = spaces.Box(-1, 1, (2,))


def makers(observation_space=BOX, action_space=None):
    return [lambda: Sampled(copy.deepcopy(observation_space), action_space)] * 3


def assert_same_trajectories(ours, theirs):
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    found, expected = [ours.reset(seed=5)], [theirs.reset(seed=5)]
    for _ in range(12):
        actions = theirs.action_space.sample()
        found.append(ours.step(actions))
        expected.append(theirs.step(actions))
        ended = expected[-1][2] | expected[-1][3]
        if theirs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            found.append(ours.reset(options={"reset_mask": ended}))
            expected.append(theirs.reset(options={"reset_mask": ended}))
    for one, other in zip(found, expected, strict=True):  # at the end, so they must be copies
        for info in (one[-1], other[-1]):
            info.get("episode", {}).pop("t", None)
            if "final_obs" in info:
                info["final_obs"] = [gym.vector.utils.concatenate(
                    theirs.single_observation_space, [obs],
                    gym.vector.utils.create_empty_array(theirs.single_observation_space),
                ) for obs in info["final_obs"] if obs is not None]  # fmt: skip
        assert data_equivalence(one, other, exact=True), (one, other)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_the_same_trajectories_as_gymnasiums_sync_vector_env(name, mode):
    space = OBSERVATION_SPACES[name]
    env_fns = makers(
        space, NESTED if name == "nested" else spaces.Discrete(3) if name == "tuple" else None
    )
    with ShmemVectorEnv(env_fns, autoreset_mode=mode, workers=2) as ours:
        assert_same_trajectories(ours, SyncVectorEnv(env_fns, autoreset_mode=mode))


def test_under_gymnasiums_vector_wrappers_and_without_memfd(monkeypatch):
    def wrapped(envs):
        wrappers = gym.wrappers.vector
        return wrappers.RecordEpisodeStatistics(
            wrappers.NormalizeObservation(wrappers.ClipReward(envs, 0, 1))
        )

    monkeypatch.delattr("os.memfd_create")
    with ShmemVectorEnv(makers()) as ours:
        assert_same_trajectories(wrapped(ours), wrapped(SyncVectorEnv(makers())))


def test_subsets_attributes_and_rendering():
    singles = [make() for make in makers()]
    with ShmemVectorEnv(makers(), workers=2) as envs:
        envs.reset(seed=np.int64(0))
        obs, info = envs.reset(seed=[7, 8], ids=[2, 0])
        assert np.array_equal(obs, [singles[2].reset(seed=7)[0], singles[0].reset(seed=8)[0]])
        untouched = envs.get_attr("left", ids=[1])
        actions = np.float32([[1, 0], [0, 0.5]])
        obs, rewards, _, _, info = envs.step(actions, ids=[2, 0])
        assert np.array_equal(obs, [singles[2].step(actions[0])[0], singles[0].step(actions[1])[0]])
        assert (rewards.tolist(), info["half"].tolist()) == ([1, 0.5], [0.5, 0.25])
        assert envs.get_attr("left", ids=[1]) == untouched
        envs.set_attr("label", ["c", "a"], ids=[2, 0])
        assert envs.get_attr("label") == ("a", "unset", "c")
        assert envs.call("has_wrapper_attr", "label") == (True,) * 3
        assert np.array_equal(envs.render()[2], singles[2].render())
        for ids in ([3], [0, 0]):
            with pytest.raises(ValueError, match="distinct integers"):
                envs.reset(ids=ids)
        with pytest.raises(ValueError, match="need the shape"):
            envs.step(actions)


@pytest.mark.parametrize(("delay", "expected"), [(0, 2), (0.002, 4)])
def test_envs_that_wait_get_a_worker_each(delay, expected, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    make = partial(Counter, delay=delay) if delay else partial(gym.make, "Pendulum-v1")
    assert workers.best_count([pickled(make)] * 4) == expected


def faulty(fault):
    envs = ShmemVectorEnv([Counter, partial(Counter, fault=fault, at=1)])
    envs.reset()
    return envs


def test_an_exception_comes_back_with_its_traceback():
    with faulty("raise") as envs:
        with pytest.raises(RuntimeError, match="the simulator broke") as caught:
            envs.step(np.zeros((2, 1)))
        assert "env 1" in caught.value.__notes__[0]
        assert "in _misbehave" in caught.value.__notes__[0]
        assert envs.get_attr("steps") == (1, 1)


def test_a_dead_worker_is_noticed_and_the_others_are_ended():
    before = psutil.Process().children()
    with pytest.raises(RuntimeError, match=r"envs \[1\] exited with exit code 9"):
        faulty("exit").step(np.zeros((2, 1)))
    with pytest.raises(RuntimeError, match="no licence"):
        ShmemVectorEnv([Counter, partial(Counter, fault="constructor")])
    with pytest.raises(ValueError, match="cannot be pickled"):
        ShmemVectorEnv([partial(Counter, threading.Lock())])
    assert psutil.Process().children() == before


def test_close_ends_a_worker_that_hangs():
    before = psutil.Process().children()
    envs = faulty("hang")
    envs.step_async(np.zeros((2, 1)))
    with pytest.raises(multiprocessing.TimeoutError, match=r"envs \[1\]"):
        envs.step_wait(timeout=1)
    envs.close()
    assert psutil.Process().children() == before


def test_a_containers_quota_bounds_the_workers(monkeypatch):
    Path("cpu.max").write_text("200000 100000")
    monkeypatch.setattr(machine, "CGROUP_ROOT", Path())
    monkeypatch.setattr(machine, "allowed_cpus", lambda: list(range(64)))
    monkeypatch.setattr(workers.Workers, "ask", lambda *_, **__: [False])  # no wait, no sharing
    assert workers.best_count([b""] * 48) == 2


class OneWorld(Scripted):
    """As with PyBullet's default client, the state belongs to the process."""

    def reset(self, *, seed=None, options=None):
        sys.world = 0
        return super().reset(seed=seed)

    def step(self, action):
        sys.world += 1
        return np.full(2, sys.world + sum(range(20_000)) * 0, np.float32), 0.0, False, False, {}


def test_envs_that_share_state_get_a_process_each(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    with ShmemVectorEnv([OneWorld] * 2) as envs:
        envs.reset(seed=0)
        assert envs.step(np.zeros((2, 1)))[0].tolist() == [[1, 1], [1, 1]]
    unseeded = partial(Scripted, observe=lambda t: np.random.default_rng().random(20_000)[:2])
    assert workers.best_count([pickled(unseeded)] * 2) == 2  # since that cannot be told


def test_envs_in_one_worker_share_no_captured_object():
    env = Scripted()
    with ShmemVectorEnv([lambda: env] * 2, workers=1) as envs:
        envs.reset()
        assert envs.step(np.zeros((2, 1)))[0][:, 0].tolist() == [1, 1]


def test_gymnasiums_asynchronous_calls_and_seeds():
    makers = [partial(gym.make, "Pendulum-v1")] * 2
    reference, actions = SyncVectorEnv(makers), np.ones((2, 1), np.float32)
    with ShmemVectorEnv(makers, workers=1) as envs:
        envs.reset_async(seed=42)
        with pytest.raises(gym.error.AlreadyPendingCallError):
            envs.step_async(actions)
        with pytest.raises(gym.error.NoAsyncCallError):
            envs.step_wait()
        assert data_equivalence(envs.reset_wait(timeout=60), reference.reset(seed=42))
        assert envs.np_random_seed == reference.np_random_seed == (42, 43)
        assert envs.np_random[1].random() == reference.np_random[1].random()
        envs.step_async(actions)
        assert data_equivalence(envs.step_wait(), reference.step(actions))
        envs.call_async("g")
        assert envs.call_wait() == (10, 10)
    with pytest.raises(gym.error.ClosedEnvironmentError):
        envs.reset()


def test_observation_spaces_may_differ_in_their_bounds():
    makers = [partial(Sampled, spaces.Box(0, high, (2,))) for high in (1, 2)]
    with pytest.raises(ValueError, match="observation_mode='different'"):
        ShmemVectorEnv(makers, workers=1)
    with ShmemVectorEnv(makers, workers=1, observation_mode="different") as envs:
        assert (
            envs.observation_space
            == SyncVectorEnv(makers, observation_mode="different").observation_space
        )
        assert envs.reset(seed=0)[0] in envs.observation_space
    with pytest.raises(ValueError, match="use 'same'"):
        ShmemVectorEnv(makers, observation_mode="other")
