from contextlib import closing

import envpool
import numpy as np
import pytest

from collectors.envs.simulators.envpool import JOYSTICK_TASKS, build
from collectors.envs.simulators.task import Task
from offpolicy import ConfigError
from tests.helpers import records, small_run
from tests.stand_ins.replaying import Replay, noted_calls

HOPPERS = ("env.library=envpool", "env.id=Hopper-v5", "env.num_envs=4")


@pytest.mark.slow
def test_the_rows_are_those_of_the_pool_stepped_directly(monkeypatch):
    builds = noted_calls(monkeypatch, envpool, "make_gymnasium")
    steps = ("train.total_steps=1000", "train.learning_starts=980", "env.max_episode_steps=25")
    small_run(*HOPPERS, *steps)
    assert "env/x_velocity" in records()[-1]

    pool = envpool.make_gymnasium(
        "Hopper-v5", num_envs=4, max_episode_steps=25, seed=builds[-1]["seed"]
    )
    obs, ended = pool.reset()[0], np.zeros(4, bool)
    replay = Replay(obs)
    while replay or ended.any():
        following, rewards, terminated, truncated, _ = pool.step(replay.actions())
        for env in range(4):
            if ended[env]:
                replay.begin(env, following[env])
                continue
            replay.check(
                env,
                obs=obs[env],
                next_obs=following[env],
                rewards=rewards[env],
                dones=terminated[env] | truncated[env],
                truncated=truncated[env] & ~terminated[env],
            )
        obs, ended = following, terminated | truncated
    assert replay.checked == len(replay.rows["rewards"]) >= 1000
    assert replay.rows["dones"].sum() > replay.rows["truncated"].sum() > 0


@pytest.mark.parametrize(
    ("word", "message"),
    [("env.id=Hoper-v5", "closest are Hopper-v5"), ("env.kwargs.frame_skp=2", "frame_skp")],
)
def test_a_misspelling_is_named(word, message):
    with pytest.raises(ConfigError, match=message):
        small_run(*HOPPERS, word)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", JOYSTICK_TASKS)
def test_each_joystick_robot_has_facts_for_every_action(prefix):
    name = next(one for one in envpool.list_all_envs() if one.startswith(prefix))
    with closing(build(Task("envpool", name, 1, 0, None))) as pool:
        facts, count = pool.robot_facts(), pool.single_action_space.shape[0]
    assert facts.pop("control_period") == 0.02
    assert len(facts) == 5 and {len(values) for values in facts.values()} == {count}
    assert min(facts["stiffness"]) > 0
