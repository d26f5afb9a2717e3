"""Files as their own tools write them."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from offpolicy import ConfigError
from tests.recordings import PLAIN, d4rl_arrays, read, terminating, write_npz, write_robomimic

COUNTS, ACTIONS = np.arange(6, dtype=np.float32)[:, None], np.zeros((5, 1), np.float32)


def counts_up(buffer, rows):
    held = buffer[:]
    return len(buffer) == rows and bool((held["next_obs"] - held["obs"] == 1).all())


def maniskill(success):
    with h5py.File("demos", "w") as file:
        for number in range(2):
            episode = file.create_group(f"traj_{number}")
            episode.update(obs=COUNTS, actions=ACTIONS, rewards=np.ones(5), truncated=[0] * 5)
            episode.update(terminated=success, success=success)
            episode["env_states/actors/cube"] = np.zeros((6, 13))


def test_maniskills_trajectories_have_one_more_observation_and_go_on_after_a_success():
    maniskill(np.arange(5) >= 3)
    assert counts_up(buffer := read(), 10) and terminating(buffer) == []
    maniskill(np.arange(5) == 4)
    assert terminating(read()) == [4, 4]
    assert terminating(read(goes_on_after_success=True)) == []


@pytest.mark.parametrize("succeeded", [True, False])
def test_isaac_labs_recorder_has_the_bare_policy_group_and_no_rewards(succeeded):
    with h5py.File("demos", "w") as file:
        demo = file.create_group("data/demo_0")
        demo.update(obs=COUNTS[:-1], actions=ACTIONS, processed_actions=ACTIONS)
        demo.attrs["success"] = succeeded
    grouped = spaces.Dict(policy=PLAIN)
    with pytest.raises(ConfigError, match=r"demos.reward=last_step"):
        read(grouped)
    if not succeeded:
        with pytest.raises(ConfigError, match="demo_0: it is marked as a failure"):
            read(grouped, pays_last_step=True)
        return
    rows = read(grouped, pays_last_step=True)[:]
    assert rows["rewards"].tolist() == rows["dones"].tolist() == [0, 0, 0, 0, 1]
    assert rows["obs"]["policy"].tolist() == COUNTS[:-1].tolist() and not rows["truncated"].any()
    with pytest.raises(ConfigError, match=r"env.critic_keys=policy"):
        read(spaces.Dict(policy=PLAIN, critic=PLAIN), actor_keys=["policy"], pays_last_step=True)


def test_parts_are_joined_and_renamed_through_keys_which_the_message_names():
    arrays = d4rl_arrays()
    for name in ("observations", "next_observations"):
        arrays[name] = {"hand": arrays[name], "thing": arrays[name][..., None] * [[2, 3]]}
    write_robomimic("demos", arrays)
    flat = spaces.Box(0, 1e6, (3,))
    with pytest.raises(ConfigError, match=r"demos.keys.obs=hand,thing"):
        read(flat)
    row = read(flat, keys={"obs": ["thing", "hand"]})[0]
    assert (row["obs"].tolist(), row["next_obs"].tolist()) == ([200, 300, 100], [202, 303, 101])
    assert read(spaces.Dict(arm=PLAIN), keys={"arm": ["hand"]})[1]["obs"]["arm"] == 101


def test_robomimics_validation_split_is_left_out(capsys):
    write_robomimic("demos", d4rl_arrays())
    with h5py.File("demos", "a") as file:
        file["mask/train"], file["mask/valid"] = [b"demo_8", b"demo_9"], [b"demo_10"]
    assert read()[:]["obs"].max() == 202
    assert "1 episodes in mask/valid are left out" in capsys.readouterr().err


@pytest.mark.parametrize("holder", ["", "data/"])
def test_any_group_with_actions_is_an_episode(holder):
    names = ("episode_2", "episode_10", "episode_10_again")
    with h5py.File("demos", "w") as file:
        for start, name in enumerate(names):
            episode = file.create_group(holder + name)
            episode.update(observations=COUNTS + 10 * start, actions=ACTIONS, rewards=np.ones(5))
        file[f"{holder}meta/rate"] = 20
    assert counts_up(buffer := read(), 15) and buffer[::5]["obs"][:, 0].tolist() == [0, 10, 20]
    with h5py.File("demos", "a") as file:
        del file[f"{holder}episode_2/actions"]
    with pytest.raises(ConfigError, match="episode episode_2: it has no array actions"):
        read()


def test_a_folder_has_an_episode_or_several_in_each_file(capsys):
    os.makedirs("demos/monday")
    for number in (9, 10):
        np.savez(f"demos/{number}.npz", obs=COUNTS + number, actions=ACTIONS, rewards=np.ones(5))
    write_npz("demos/monday/all", d4rl_arrays())
    Path("demos/notes.pkl").write_text("slow")
    assert counts_up(buffer := read(), 22) and buffer[::5]["obs"][:3, 0].tolist() == [9, 10, 100]
    assert "1 of its files, such as notes.pkl, are not read" in capsys.readouterr().err
    os.truncate("demos/9.npz", 99)
    with pytest.raises(ConfigError, match=r"demos, 9.npz: .*truncated"):
        read()


def test_unused_links_and_a_user_block_do_not_matter():
    with h5py.File("demos", "w", userblock_size=512) as file:
        file.update(d4rl_arrays())
        file["meta/root"], file["gone"] = h5py.SoftLink("/"), h5py.ExternalLink("gone.h5", "/")
    assert counts_up(read(), 12)
    with h5py.File("demos", "a") as file:
        del file["rewards"]
    with pytest.raises(ConfigError, match="no array rewards"):
        read()


def test_unused_members_of_an_npz_file_do_not_matter():
    others = {"meta": np.array("{}"), "rows": np.arange(12)}
    with pytest.warns(UserWarning, match="format 3.0"):
        write_npz("demos", d4rl_arrays() | others | {"table": np.zeros(1, [("\u4e00", int)])})
    assert counts_up(read(), 12)
