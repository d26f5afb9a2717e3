from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from collectors.envs.adapter import Envs, StepOptions
from collectors.envs.describe import SpaceOptions
from collectors.evaluation import EvaluationPlan, evaluate
from offpolicy import ConfigError, bootstrap_mask
from tests.envs import BatchedCounter, Counter
from tests.helpers import records, small_run, stored_replay


class Fresh(gym.ObservationWrapper):
    """Gymnasium's own same-step mode would lose the final observation of an in-place env."""

    def observation(self, observation):
        return observation.copy()


def two_counters(mode, lengths=(3, 4)):
    makers = [lambda length=length: Fresh(Counter(length)) for length in lengths]
    return gym.vector.SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


def assert_counts_up(lengths):
    buffer = stored_replay()
    rows = buffer[:]
    assert rows["next_obs"].equal(rows["obs"] + 1)
    assert rows["obs"][:, 0].long().equal(rows["steps"])
    assert set(rows["next_obs"][rows["dones"] == 1, 0].tolist()) == lengths
    assert rows["rewards"].sum() == len(buffer) == records()[-1]["step"]
    assert records()[-1]["rollout/ep_rew_mean"] == records()[-1]["rollout/ep_len_mean"]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_stores_true_transitions_and_no_reset_step(mode):
    summary = small_run("env.vectorization=native", make_env=partial(two_counters, mode))
    assert 150 <= summary.env_steps <= 151
    assert_counts_up({3, 4})


@pytest.mark.parametrize("vectorization", ["sync", "shmem"])
@pytest.mark.slow
def test_an_env_that_changes_one_array_in_place(vectorization):
    small_run(
        "env.id=tests.envs:Counter-v0", "env.num_envs=2", f"env.vectorization={vectorization}"
    )
    assert_counts_up({3})


def test_a_batched_torch_simulator_with_a_dense_final_observation():
    native = ("env.id=tests.envs:BatchedCounter-v0", "env.vectorization=native", "env.num_envs=3")
    with pytest.raises(ConfigError, match=r"Set env\.autoreset"):
        small_run(*native)
    with pytest.raises(ConfigError, match="last observation is lost"):
        small_run(*native, "env.autoreset=same_step", "env.kwargs.reports_final=false")
    small_run(*native, "env.autoreset=same_step", "eval.episodes=3")
    assert_counts_up({3, 4, 5})
    assert records()[-1]["eval/mean_reward"] == 4


def test_a_declared_mode_is_not_overruled_and_a_batched_env_is_recognised():
    with pytest.raises(ConfigError, match="declares next_step"):
        small_run("env.id=CartPole-v1", "env.vectorization=native", "env.autoreset=same_step")
    with pytest.raises(ConfigError, match=r"env\.vectorization=native"):
        small_run(make_env=BatchedCounter)
    assert (
        small_run("env.id=CartPole-v1", "env.vectorization=native", "env.num_envs=4").updates >= 50
    )


@pytest.mark.parametrize(("ending", "mask"), [("truncated", 1), ("terminated", 0), ("both", 0)])
def test_termination_wins_over_a_time_limit(ending, mask):
    small_run("env.id=tests.envs:Counter-v0", f"env.kwargs.ending={ending}")
    rows = stored_replay()[:3]
    assert rows["dones"].tolist() == [0, 0, 1]
    assert bootstrap_mask(rows["dones"], rows["truncated"]).tolist() == [1, 1, mask]


@pytest.mark.parametrize("make", [torch.tensor, np.array])
@pytest.mark.parametrize("kind", [bool, int, float])
def test_the_mask_for_all_four_pairs_of_flags(make, kind):
    dones, truncated = (
        make([kind(flag) for flag in flags]) for flags in ([0, 0, 1, 1], [0, 1, 0, 1])
    )
    assert bootstrap_mask(dones, truncated).tolist() == [1, 1, 0, 1]
    with pytest.raises(ValueError, match="same shape"):
        bootstrap_mask(dones[:, None], truncated)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("max_steps", "expected"), [(100, [2, 20, 2, 20]), (5, [2, 5, 2, 5])])
def test_evaluation_counts_each_env_equally(mode, max_steps, expected):
    envs = Envs(two_counters(mode, lengths=(2, 20)), SpaceOptions(), StepOptions())
    played = evaluate(envs, np.zeros_like, EvaluationPlan(4, max_steps, seed=0)).episodes
    assert [episode.total_reward for episode in played] == expected
