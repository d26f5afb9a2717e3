"""Set-ups that would give a wrong result are set right, or refused before training."""

import time

import gymnasium as gym
import numpy as np
import pytest

from offpolicy import ConfigError, TrainingError, load_policy, train
from tests.envs import Scripted, Spot
from tests.helpers import (
    SMALL,
    VECTORIZATIONS,
    checkpoint,
    records,
    resume,
    small_run,
    stored_replay,
)


class OneWorld(Scripted):
    world = 0

    def reset(self, **options):
        OneWorld.world = 0
        return np.zeros(2, np.float32), super().reset(**options)[1]

    def step(self, action):
        OneWorld.world += 1
        return np.full(2, OneWorld.world, np.float32), *super().step(action)[1:]


@pytest.mark.parametrize(
    ("setting", "remedy"), [("env.num_envs=2", "shmem"), ("eval.episodes=1", "collectors.count=1")]
)
def test_envs_that_would_step_one_world_are_refused(setting, remedy):
    with pytest.raises(ConfigError, match=f"disturb each other.*{remedy}"):
        small_run(setting, make_env=OneWorld)
    assert small_run(make_env=OneWorld).updates == 50


def test_an_env_that_changes_by_itself_is_not_taken_for_such_a_one():
    harder = lambda now: {"reward": float(now["steps"] > 12)}  # noqa: E731
    assert small_run("env.num_envs=2", make_env=lambda: Scripted(harder)).updates == 50


def task(index):
    return Scripted(lambda _: {"reward": index % 4 / 10})


@pytest.mark.parametrize(
    ("envs", "count"),
    [(4, 0), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(2, 2), (1, 4)])],
)
def test_evaluation_plays_every_task_that_an_index_chooses_equally_often(envs, count):
    settings = f"env.num_envs={envs}", f"collectors.count={count}", "eval.episodes=3"
    small_run("env.index_kwarg=index", *settings, make_env=task)
    assert records()[-1]["eval/mean_reward"] == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_whose_statistics_would_be_lost_is_refused_unless_they_are_frozen(name):
    def make(moving):
        env = getattr(gym.wrappers, name)(Scripted())
        env.update_running_mean = moving
        return env

    with pytest.raises(ConfigError, match=f"wrapped in {name}.*algo.normalize_"):
        small_run(make_env=lambda: make(True))
    assert small_run(make_env=lambda: make(False)).updates == 50


class Filmed(Scripted):
    render_mode = "rgb_array"

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def test_giving_the_critics_the_state_leaves_the_actor_with_pixels_alone():
    settings = "env.pixels=8", "env.critic_keys=pixels,state", "train.total_steps=101"
    train("pixels", SMALL, *settings, make_env=Filmed)
    sides = (
        [part["path"][0] for part in checkpoint()["spaces"][side]] for side in ("actor", "critic")
    )
    assert list(sides) == [["pixels"], ["pixels", "state"]]


def test_infinite_depth_gets_its_remedy():
    space, observe = (
        gym.spaces.Box(0, np.inf, (8, 8)),
        lambda t: np.full((8, 8), np.inf if t == 4 else 1),
    )
    with pytest.raises(TrainingError, match=r"clip the picture.*nan_to_num"):
        small_run(
            "env.image_keys=obs",
            make_env=lambda: Scripted(observation_space=space, observe=observe),
        )


@pytest.mark.slow
def test_a_policy_refuses_a_picture_that_it_would_misread():
    small_run("train.total_steps=101", make_env=Spot)
    policy, picture = load_policy("run"), np.full((24, 24, 3), 200, np.uint8)
    assert policy(picture + 0.5).tolist() == policy(picture).tolist()
    for wrong, message in ((picture / 255, "within 0 and 1"), (picture * 2.0, "cannot hold")):
        with pytest.raises(ValueError, match=message):
            policy(wrong)


class WaitsForAnOperator(Scripted):
    def reset(self, **options):
        time.sleep(1.5 * (self.steps == 20))
        return super().reset(**options)


@pytest.mark.slow
def test_a_single_instances_reset_may_take_any_time():
    settings = "collectors.count=1", "collectors.timeout=0.5"
    result = small_run(*settings, "env.single_instance=true", make_env=WaitsForAnOperator)
    assert result.status == "finished"
    with pytest.raises(TrainingError, match=r"collectors.timeout"):
        small_run(*settings, "run_dir=other", make_env=WaitsForAnOperator)


class Curriculum(Scripted):
    def set_progress(self, share):
        self.change = lambda _: {"reward": share}


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
@pytest.mark.slow
def test_an_env_is_told_the_runs_progress_also_in_evaluations_and_after_a_resume(vectorization):
    settings = (
        f"env.vectorization={vectorization}",
        "eval={episodes: 1, every: 50}",
        "collectors.max_lead=4",
    )
    small_run(*settings, "train.total_steps=100", "train.learning_starts=0", make_env=Curriculum)
    resume("train.total_steps=200", make_env=Curriculum)
    assert [one["eval/mean_reward"] for one in records()] == pytest.approx([5, 10, 7.5, 10])
    shares = [step / (100 if step < 100 else 200) for step in range(200)]
    assert stored_replay()[:]["rewards"].tolist() == pytest.approx(shares, abs=0.03)
