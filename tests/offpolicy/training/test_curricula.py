import json
import os
from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.envs.curriculum import Curriculum
from offpolicy import ConfigError
from tests.envs import Levels
from tests.helpers import checkpoint, resume, small_run, stored_replay

SLOW = pytest.mark.slow


def levels_stored():
    return stored_replay()[:]["rewards"].tolist()


@pytest.mark.parametrize(
    "settings",
    [
        "env.num_envs=1",
        pytest.param("env.vectorization=shmem", marks=SLOW),
        pytest.param("collectors.count=1", marks=SLOW),
    ],
)
def test_an_envs_state_goes_on_after_a_resume(settings):
    small_run(settings, make_env=Levels)
    resume("train.total_steps=200", make_env=Levels)
    assert levels_stored() == list(range(200))


def test_each_env_gets_its_own_state_back_and_further_envs_get_copies():
    settings = "env.id=tests.envs:Levels", "env.index_kwarg=index", "train.total_steps=100"
    small_run(*settings, "env.num_envs=2")
    resume("train.total_steps=103", "env.num_envs=3")
    before, after = levels_stored()[:100], levels_stored()[100:]
    first, second = (max(level for level in before if level < most) + 1 for most in (1000, 2000))
    assert after == [first, second, first]


def test_all_envs_of_a_users_vector_are_told_the_progress_and_keep_their_states():
    def make():
        made.append(
            gym.vector.SyncVectorEnv(
                [lambda: Levels(0), lambda: Levels(1)], autoreset_mode="SameStep"
            )
        )
        return made[-1]

    made = []
    small_run("env.vectorization=native", make_env=make)
    reached = [env.level for env in made[0].envs]
    assert all(env.share > 0.5 for env in made[0].envs)
    resume("train.total_steps=152", make_env=make)
    assert levels_stored()[150:] == reached


class DiesOnce(Levels):
    def step(self, action):
        if self.level == 120 and not Path("died").exists():
            Path("died").touch()
            os._exit(1)
        return super().step(action)


@SLOW
def test_a_restarted_collector_begins_from_its_last_reported_state():
    small_run("collectors={count: 1, restarts: 1, max_lead: 4}", make_env=DiesOnce)
    assert Path("died").exists() and min(levels_stored()[100:]) >= 60


def test_a_state_comes_back_with_its_types():
    state = {
        3: (None, True, 2**100, float("inf"), "dict"),
        "recent": deque([np.float32(0.5)], maxlen=4),
        (1, 2): [{"seen"}, np.eye(2, dtype=np.int8), torch.arange(3)],
        "random": np.random.default_rng(0).bit_generator.state,
    }
    first, second = Levels(), Levels()
    first.level = state
    Curriculum(gym.Wrapper(second)).load(Curriculum(first).state())
    assert repr(second.level) == repr(state)


def test_a_wrappers_state_is_kept_beside_the_envs():
    class Counted(gym.Wrapper):
        def state_dict(self):
            return {"resets": 7}

        def load_state_dict(self, state):
            pass

    small_run(make_env=lambda: Counted(Levels()))
    ((state,),) = checkpoint()["run"]["env_states"].values()
    assert list(json.loads(state)) == ["Counted", "Levels"]


def test_a_state_that_cannot_be_stored_is_named_before_any_step():
    class WithGenerator(Levels):
        def state_dict(self):
            return {"terrain": [np.random.default_rng()]}

        def step(self, action):
            pytest.fail("it was stepped")

    with pytest.raises(ConfigError, match=r"state_dict\(\).terrain.0 is of the type Generator"):
        small_run(make_env=WithGenerator)


def test_an_envs_own_facts_are_stored_as_plain_data_and_never_cost_the_run():
    class Told(Levels):
        def robot_facts(self):
            return {"default_pose": pose}

    pose = np.float32([0.5])
    small_run("train.total_steps=1", make_env=Told)
    assert checkpoint()["robot"] == {"default_pose": [0.5]}
    pose = object()
    with pytest.warns(UserWarning, match="lack the robot's facts"):
        small_run("train.total_steps=1", "run_dir=other", make_env=Told)
