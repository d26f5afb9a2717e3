"""Hindsight takes goal envs as people write them."""

import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from collectors.support.tree import map_leaves
from learners.actor_critic import ActorCritic
from offpolicy import ConfigError
from tests.envs import Reach
from tests.helpers import checkpoint, small_run

HINDSIGHT = "replay.hindsight=0.5"


@pytest.fixture
def batches(monkeypatch):
    seen, update = [], ActorCritic.update

    def watched(learner, batch):
        seen.append(map_leaves(torch.clone, batch))
        return update(learner, batch)

    monkeypatch.setattr(ActorCritic, "update", watched)
    return lambda: map_leaves(lambda *columns: torch.cat(columns), *seen)


def near(achieved, desired):
    return np.linalg.norm(np.asarray(achieved) - np.asarray(desired), axis=-1) < 0.1


class OneGoalAtATime(Reach):
    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < 0.1) - 1


class BatchesOnly(Reach):
    def compute_reward(self, achieved, desired, infos):
        return (np.linalg.norm(achieved - desired, axis=1, keepdims=True) < 0.1) - 1.0

    def step(self, action):
        self.t, self.at = self.t + 1, self.at + 0.25 * action
        return self._observe(), near(self.at, self.goal) - 1.0, False, self.t == 15, {}


class SetByReset(Reach):
    def reset(self, **options):
        self.miss = -1.0
        return super().reset(**options)

    def compute_reward(self, achieved, desired, info):
        return self.miss * ~near(achieved, desired)


@pytest.mark.parametrize("kind", [Reach, OneGoalAtATime, BatchesOnly, SetByReset])
def test_every_form_pays_the_true_rewards(kind, batches, capsys):
    small_run(HINDSIGHT, make_env=kind)
    rows = batches()
    reached = near(rows["next_obs"]["achieved_goal"], rows["obs"]["desired_goal"])
    assert rows["rewards"].tolist() == (reached - 1.0).tolist()
    assert 0.05 < reached.mean() < 0.5
    assert "warning" not in capsys.readouterr().err


def test_goals_may_be_dicts(batches):
    goal = spaces.Dict(x=spaces.Box(-9, 9, (1,)), y=spaces.Box(-9, 9, (1,)))

    class Nested(Reach):
        observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)

        def _observe(self):
            points = {"achieved_goal": self.at, "desired_goal": self.goal}
            return {key: {"x": at[:1], "y": at[1:]} for key, at in points.items()}

        def compute_reward(self, achieved, desired, info):
            if isinstance(achieved, dict):
                achieved, desired = (
                    np.concatenate([one["x"], one["y"]], -1) for one in (achieved, desired)
                )
            return near(achieved, desired) - 1.0

    small_run(HINDSIGHT, make_env=Nested)
    rows = batches()
    achieved, desired = (
        torch.cat([rows["next_obs"][f"{key}.{part}"] for part in "xy"], 1)
        for key in ("achieved_goal", "desired_goal")
    )
    assert rows["rewards"].tolist() == (near(achieved, desired) - 1.0).tolist()
    assert rows["rewards"].max() == 0


class EndsAtTheGoal(Reach):
    """It pays 1 once, so no value exceeds 1. Like PointMaze's, its ending takes one goal."""

    def compute_reward(self, achieved, desired, info):
        return near(achieved, desired) * 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.1)

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, reward > 0, truncated, info


@pytest.mark.parametrize("has_function", [True, False])
@pytest.mark.parametrize("n_step", [1, 3])
def test_a_relabelled_success_ends_its_episode(n_step, has_function, batches, monkeypatch):
    if not has_function:
        monkeypatch.delattr(EndsAtTheGoal, "compute_terminated")
    warm_up = "train={total_steps: 1050, learning_starts: 1000}"
    small_run(HINDSIGHT, f"algo.n_step={n_step}", warm_up, make_env=EndsAtTheGoal)
    rows = batches()
    assert (rows["rewards"] > 0).equal(rows["dones"] > rows["truncated"])
    assert 0.9 < rows["rewards"].max() <= 1


def test_a_fall_is_not_taken_for_an_ending_at_the_goal(batches):
    class Falls(Reach):
        def step(self, action):
            obs, reward, _, truncated, info = super().step(action)
            return obs, reward, self.at[0] < -0.5, truncated, info

    small_run(HINDSIGHT, make_env=Falls)
    rows = batches()
    fell = rows["next_obs"]["achieved_goal"][:, 0] < -0.5
    assert fell.any() and fell.equal(rows["dones"] > rows["truncated"])


def test_the_normalisers_count_the_goals_and_rewards_that_are_learnt_from(batches):
    class Fixed(EndsAtTheGoal):
        def reset(self, **options):
            super().reset(**options)
            self.goal = np.float32([8, 8])
            return self._observe(), {}

    small_run(
        "replay.hindsight=0.8",
        "algo.normalize_obs=true",
        "algo.normalize_rewards=true",
        make_env=Fixed,
    )
    state, goals = checkpoint()["learner"], batches()["obs"]["desired_goal"]
    mean, scale = (state[f"acting.inputs.normalizer.{name}"][2:4] for name in ("mean", "scale"))
    assert ((goals - mean) * scale).std(0).tolist() == pytest.approx([1, 1], abs=0.2)
    assert state["values.normalizer.scale"] != 1


@pytest.mark.parametrize("read", [lambda info: info["cost"], lambda info: info.get("cost", 0)])
def test_a_reward_that_needs_its_info_is_refused_before_any_step(read):
    class Costly(Reach):
        def compute_reward(self, achieved, desired, infos):
            return near(achieved, desired) - np.array([read(info) for info in infos])

        def step(self, action):
            self.t += 1
            return self._observe(), -2.0, False, self.t == 15, {"cost": 2.0}

    with pytest.raises(ConfigError, match=r"reads \['cost'\] from info"):
        small_run(HINDSIGHT, make_env=Costly)


def test_a_function_that_works_in_no_form_is_refused_and_so_is_another_rule():
    class Broken(Reach):
        def compute_terminated(self, achieved, desired, info):
            return achieved

    with pytest.raises(ConfigError, match=r"compute_terminated.* works neither"):
        small_run(HINDSIGHT, make_env=Broken)
    with pytest.raises(ConfigError, match="paid by another rule"):
        small_run(
            HINDSIGHT, make_env=lambda: gym.wrappers.TransformReward(Reach(), lambda x: x + 5)
        )


@pytest.mark.parametrize(
    ("count", "episodes"), [(0, 0), pytest.param(1, 1, marks=pytest.mark.slow)]
)
def test_a_simulator_that_allows_one_instance_in_a_process_trains(count, episodes):
    class Jealous(Reach):
        def __init__(self):
            assert os.environ.setdefault(f"SIMULATOR_{os.getpid()}", str(id(self))) == str(id(self))

        def close(self):
            del os.environ[f"SIMULATOR_{os.getpid()}"]

    settings = (f"collectors.count={count}", f"eval.episodes={episodes}")
    assert small_run(HINDSIGHT, *settings, make_env=Jealous).updates == 50
