import envpool
import numpy as np
import pytest

from offpolicy import ConfigError
from tests.helpers import records, small_run
from tests.stand_ins.replaying import Replay, noted_calls

HOPPERS = ("env.library=envpool", "env.id=Hopper-v5", "env.num_envs=4")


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
