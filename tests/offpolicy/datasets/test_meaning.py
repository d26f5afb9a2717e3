"""Recorded steps mean what the env's do: in their episodes, endings, time scale and rewards."""

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from offpolicy import ConfigError
from tests.recordings import d4rl_arrays, read, terminating, without, write_npz, write_robomimic

EQUAL = {"lengths": (4, 4, 4), "terminated": (0, 1, 2)}


def successes(*flags):
    """Three demos of four steps in robomimic's layout, with `dones` in these rows."""
    dones = np.isin(np.arange(12), flags)
    write_robomimic("demos", d4rl_arrays(**EQUAL) | {"terminals": dones}, ends=[4, 8, 12])


@pytest.mark.parametrize("names", [(), ("next_observations",), ("timeouts",)])
def test_rows_of_zeros_that_were_never_filled_are_refused(names):
    arrays = without(*names)
    write_npz("demos", {key: np.concatenate([x, 0 * x]) for key, x in arrays.items()})
    with pytest.raises(ConfigError, match=r"12 rows of zeros.*first 12 rows"):
        read()


@pytest.mark.parametrize("names", [(), ("next_observations",)])
def test_no_episode_outlasts_the_envs_limit(names):
    write_npz("demos", without(*names))
    read(time_limit=5)
    with pytest.raises(ConfigError, match=r"episode 2: it lasts 5.*env.max_episode_steps=5"):
        read(time_limit=4)


@pytest.mark.parametrize("terminated", [(), (1,)])
def test_without_timeouts_episodes_end_at_the_limit_as_in_d4rls_loader(terminated, capsys):
    lengths = (4, 4 - len(terminated), 4)
    write_npz("demos", without("timeouts", lengths=lengths, terminated=terminated))
    buffer = read(time_limit=4)
    assert [len(buffer.episode(one)["obs"]) for one in buffer.episode_ids()] == list(lengths)
    assert terminating(buffer) == [202] * len(terminated)
    assert "taken to end after 4 steps" in capsys.readouterr().err


def test_flags_on_each_episodes_first_row_are_refused():
    arrays = without("next_observations", terminated=())
    write_npz("demos", arrays | {"timeouts": np.roll(arrays["timeouts"], 1)})
    with pytest.raises(ConfigError, match="mark where episodes begin"):
        read()


@pytest.mark.parametrize("also_timeouts", [False, True])
@pytest.mark.parametrize("limit", [{"time_limit": 4}, {"timed_out_after": {4}}])
def test_terminals_just_at_the_limit_are_time_outs(limit, also_timeouts, capsys):
    arrays = d4rl_arrays(lengths=(4, 3, 4), terminated=(0, 1, 2))
    arrays["timeouts"][[3, 10]] = also_timeouts
    write_npz("demos", arrays)
    assert terminating(read(**limit)) == [202]
    assert "2 of its terminations come just at the time limit" in capsys.readouterr().err
    assert terminating(read(**limit, endings="terminal")) == [103, 202, 303]
    assert terminating(read(**limit, terminated_after={4})) == [103, 202, 303]
    assert terminating(read(**limit, endings="timeout")) == []


def test_a_source_that_tells_both_kinds_apart_is_believed_at_the_limit_too():
    write_npz("demos", d4rl_arrays(lengths=(4, 4), terminated=(1,)))
    assert terminating(read(time_limit=4)) == [203]


def test_equal_lengths_are_in_doubt_while_the_envs_limit_is_unknown():
    write_npz("demos", d4rl_arrays(**EQUAL))
    with pytest.raises(ConfigError, match=r"after just 4 steps.*demos.endings"):
        read()
    assert terminating(read(time_limit=9)) == [103, 203, 303]


def test_flags_after_which_the_recording_goes_on_are_no_terminations(capsys):
    successes(2, 3, 7, 11)
    assert terminating(buffer := read()) == [] and len(buffer) == 12
    assert "goes on after its end flags" in capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"this env terminates at times.*demos.endings"):
        read(terminated_after={2})
    assert terminating(buffer := read(endings="terminal")) == [102, 203, 303] and len(buffer) == 11
    assert "1 steps are left out" in capsys.readouterr().err


def test_dones_on_every_last_step_need_a_setting_unless_the_env_was_robosuites():
    successes(3, 7, 11)
    with pytest.raises(ConfigError, match=r"dones marks the end of every episode.*demos.endings"):
        read(time_limit=9)
    with h5py.File("demos", "a") as file:
        file["data"].attrs["env_args"] = '{"env_name": "Lift", "type": 1}'
    assert terminating(read(time_limit=9)) == []


def test_dones_beside_timeouts_mean_either_kind_of_end():
    arrays = d4rl_arrays()
    write_npz("demos", without("terminals") | {"dones": arrays["terminals"] | arrays["timeouts"]})
    assert terminating(read()) == [202]


def test_a_reset_observation_in_the_place_of_the_final_one_is_not_bootstrapped_from():
    arrays = d4rl_arrays()
    arrays["next_observations"][:-1] = arrays["observations"][1:]
    write_npz("demos", arrays)
    rows = read()[:]
    assert rows["obs"][:, 0].tolist() == [100, 101, 102, 200, 201, 202, 300, 301, 302, 303]
    assert ((rows["next_obs"] - rows["obs"])[rows["dones"] == 0] == 1).all()


def test_a_vector_envs_resetting_steps_are_left_out(capsys):
    arrays = d4rl_arrays(lengths=(4, 4, 4), terminated=())
    extra = {key: 0 * array[[4, 8]] for key, array in arrays.items()}
    extra["observations"] = arrays["next_observations"][[3, 7]]
    extra["next_observations"] = arrays["observations"][[4, 8]]
    write_npz("demos", {key: np.insert(arrays[key], [4, 8], extra[key], 0) for key in arrays})
    assert np.array_equal(read(time_limit=4)[:]["obs"], arrays["observations"])
    assert "2 unpaid rows are left out" in capsys.readouterr().err
    rows = read()[:]
    assert (rows["next_obs"] - rows["obs"] == 1).all()


def held_for(frames, lengths, **options):
    arrays = d4rl_arrays(lengths=lengths, **options)
    steps = arrays["observations"] % 100
    write_npz("demos", arrays | {"actions": 0.01 * (steps // frames % 5), "rewards": 1 + 0 * steps})


def test_frames_are_merged_into_the_decisions_that_a_live_env_would_give(capsys):
    held_for(3, (7, 4, 5))
    rows = read(action_repeat=3, time_limit=7)[:]
    assert rows["obs"][:, 0].tolist() == [100, 103, 106, 200, 203, 300]
    assert rows["next_obs"][:, 0].tolist() == [103, 106, 107, 203, 204, 303]
    assert rows["rewards"].tolist() == [3, 3, 1, 3, 1, 3]
    assert rows["actions"][:, 0].tolist() == pytest.approx([0, 0.2, 0.4, 0, 0.2, 0])
    assert (rows["dones"].tolist(), rows["truncated"][2]) == ([0, 0, 1, 0, 1, 0], 1)
    assert "merged into 6 decisions" in (said := capsys.readouterr().err)
    assert "1 last steps are left out" in said


def test_the_time_scale_is_told_by_the_limit_or_by_held_actions_and_is_otherwise_asked_for():
    held_for(1, (4, 3, 2))
    assert len(read(action_repeat=3, time_limit=12)) == 9
    with pytest.raises(ConfigError, match=r"demos.action_repeat=1 if.*demos.action_repeat=3 if"):
        read(action_repeat=3, time_limit=99)
    assert len(read(action_repeat=3, time_limit=99, held=3)) == 9
    held_for(3, (18, 18))
    assert len(read(action_repeat=3)) == 12
    with pytest.raises(ConfigError, match=r"held for 2 frames.*Set env.action_repeat=2"):
        read(action_repeat=3, held=2)


def test_actions_that_change_within_a_decision_are_averaged_only_on_request():
    held_for(1, (6,), terminated=())
    with pytest.raises(ConfigError, match=r"env.action_repeat=1, or demos.action_repeat=1"):
        read(action_repeat=3, time_limit=6)
    assert read(action_repeat=3, held=1)[0]["actions"].item() == pytest.approx(0.2)
    write_npz("demos", d4rl_arrays() | {"actions": np.arange(12) % 2})
    with pytest.raises(ConfigError, match="choices have no mean"):
        read(actions=spaces.Discrete(2), action_repeat=2, held=1)


def test_rewards_that_are_all_zero_are_said_and_the_last_step_can_be_paid(capsys):
    write_npz("demos", d4rl_arrays() | {"rewards": np.zeros(12)})
    read()
    assert "demos.reward=last_step" in capsys.readouterr().err
    assert read(pays_last_step=True)[:]["rewards"].nonzero()[:, 0].tolist() == [3, 6, 11]
    assert not capsys.readouterr().err
    read(pays_last_step=True, always_pays=True)
    assert "the env pays in every step" in capsys.readouterr().err


def test_the_only_rewards_are_not_lost_with_the_last_steps():
    arrays = without("next_observations", terminated=())
    write_npz("demos", arrays | {"rewards": arrays["timeouts"]})
    with pytest.raises(ConfigError, match="all its rewards are in last steps"):
        read()
    assert read(pays_last_step=True)[:]["rewards"].sum() == 3
    assert read(endings="terminal")[:]["rewards"].sum() == 3
