import os
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from offpolicy import ConfigError
from tests.recordings import (
    PLAIN,
    d4rl_arrays,
    read,
    saved_buffer,
    without,
    write_hdf5,
    write_npz,
    write_robomimic,
)

WRITERS = {
    "npz": write_npz,
    "compressed": partial(write_npz, save=np.savez_compressed),
    "hdf5": write_hdf5,
    "chunked": partial(write_hdf5, compression="gzip"),
    "robomimic": write_robomimic,
}


def with_value(name, row, value):
    arrays = d4rl_arrays()
    arrays[name] = arrays[name].astype(float)
    arrays[name][row] = value
    return arrays


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_gives_its_episodes_with_scaled_actions(kind, capsys):
    WRITERS[kind]("demos", arrays := d4rl_arrays())
    rows = read()[:]
    assert rows["steps"].tolist() == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3, 4]
    assert np.array_equal(rows["obs"], arrays["observations"])
    assert np.array_equal(rows["next_obs"], arrays["next_observations"])
    assert np.array_equal(rows["rewards"], arrays["rewards"])
    assert rows["actions"][:, 0].tolist() == pytest.approx((0.2 * rows["steps"]).tolist())
    assert rows["dones"].nonzero()[:, 0].tolist() == [3, 6, 11]
    assert rows["truncated"].nonzero()[:, 0].tolist() == [3, 11]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("kind", WRITERS)
def test_without_next_observations_a_timed_out_step_goes_and_its_episode_bootstraps(kind, capsys):
    WRITERS[kind]("demos", without("next_observations"))
    buffer = read()
    assert "2 last steps are left out" in capsys.readouterr().err
    rows = buffer[:]
    assert rows["obs"][:, 0].tolist() == [100, 101, 102, 200, 201, 202, 300, 301, 302, 303]
    assert (rows["next_obs"] - rows["obs"])[:, 0].tolist() == [1, 1, 1, 1, 1, 0, 1, 1, 1, 1]
    assert rows["dones"].nonzero()[:, 0].tolist() == [5]
    assert list(map(buffer.episode_status, buffer.episode_ids())) == ["complete"] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda array: array.astype(np.float64),
        lambda array: array.astype(">f4"),
        lambda array: array.astype(np.int8) if array.dtype == bool else array,
        lambda array: array.reshape(-1, 1),
        lambda array: array.reshape(-1),
    ],
)
@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_ordinary_variants_give_the_clean_result(kind, change):
    write_npz("demos", arrays := d4rl_arrays())
    clean = read()[:]
    WRITERS[kind]("demos", {name: change(array) for name, array in arrays.items()})
    torch.testing.assert_close(read()[:], clean)


@pytest.mark.parametrize("has_next", [True, False])
@pytest.mark.parametrize("kind", WRITERS)
def test_dict_observations_serve_both_sides_and_their_windows(kind, has_next):
    arrays = d4rl_arrays(terminated=()) if has_next else without("next_observations")
    for name in arrays.keys() & {"observations", "next_observations"}:
        pair = np.asfortranarray(arrays[name] * [1, 2])
        arrays[name] = {"arm": {"pair": pair}, "secret": -arrays[name], "unused": pair}
    WRITERS[kind]("demos", arrays)
    space = spaces.Dict(arm=spaces.Dict(pair=spaces.Box(0, 1e6, (2,))), secret=PLAIN)
    rows = read(space, actor_keys=["arm"], history=2)[:]
    assert rows["obs"]["arm.pair"][2].tolist() == [[101, 202], [102, 204]]
    assert rows["next_critic"]["secret"][2].tolist() == [[-102], [-103]]
    assert rows["critic"]["arm.pair"][rows["steps"] == 0][1].tolist() == [[200, 400]] * 2


def test_discrete_actions_count_from_the_spaces_start():
    write_npz("demos", d4rl_arrays() | {"actions": np.arange(12.0) % 3 + 5})
    assert read(actions=spaces.Discrete(3, start=5))[:4]["actions"].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (d4rl_arrays() | {"rewards": np.zeros(11)}, ": rewards has 11 rows, but actions has 12"),
        (with_value("rewards", 5, np.nan), ", episode 1: rewards is not finite.*step 1 has nan"),
        (with_value("observations", 9, 1e300), ", episode 2: observations is not finite"),
        (
            with_value("actions", 4, 7),
            ", episode 1: its actions are outside.*step 0 is .7.*env clips",
        ),
        (with_value("actions", 4, 0.9), ", episode 1: .*scaled to.*action_units=unit"),
        (with_value("terminals", 6, 2), ", episode 0: terminals is 2.0 in row 6"),
        (with_value("timeouts", 3, 0), ", episode 0: observations of step 4 is not next_obs"),
        (without("terminals", "timeouts", "next_observations"), ", episode 0: it has no end"),
        (without("rewards"), r": it has no array rewards. It has actions \(12, 1\).*last_step"),
        (d4rl_arrays() | {"observations": np.zeros((12, 2))}, r", episode 0: .*\(2,\).*\(1,\)"),
        (d4rl_arrays() | {"rewards": np.array([b"1"] * 12)}, ": rewards holds .S1"),
    ],
)
@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_a_fault_is_named_with_its_file_array_and_episode(kind, arrays, message):
    WRITERS[kind]("demos", arrays)
    with pytest.raises(ConfigError, match=f"^demos.path: demos{message}"):
        read()


def test_observations_must_fit_their_dtype_and_their_categories():
    write_npz("demos", with_value("observations", 2, 0.5))
    with pytest.raises(ConfigError, match="observations does not fit the env's uint16: step 2"):
        read(spaces.Box(0, 999, (1,), np.uint16))
    write_npz("demos", d4rl_arrays())
    with pytest.raises(ConfigError, match="episode 2: observations is outside its space"):
        read(spaces.Discrete(300))


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


def test_nothing_is_unpickled():
    bombs = np.array([Bomb()] * 12)
    write_npz("demos", d4rl_arrays() | {"infos": bombs})
    assert len(read()) == 12
    for write, message in (
        (lambda: write_npz("demos", d4rl_arrays() | {"observations": bombs}), "Python objects"),
        (lambda: Path("demos").write_bytes(pickle.dumps(Bomb())), "pickle is never loaded"),
        (lambda: torch.save(Bomb(), "demos"), "pickle is never loaded"),
    ):
        write()
        with pytest.raises(ConfigError, match=message):
            read()
    assert not Path("exploded").exists()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_was_cut_short_is_named(kind):
    WRITERS[kind]("demos", d4rl_arrays())
    os.truncate("demos", Path("demos").stat().st_size // 2)
    with pytest.raises(ConfigError, match=r"demos.*truncated"):
        read()


def test_units_that_look_wrong_are_refused_until_they_are_stated():
    write_npz("demos", d4rl_arrays())
    wide = spaces.Box(-20, 20, (1,))
    with pytest.raises(
        ConfigError, match=r"scaled to \[-1, 1\].*action_units=unit.*action_units=env"
    ):
        read(actions=wide)
    assert read(actions=wide, action_units="env")[1]["actions"].item() == pytest.approx(0.0005)
    assert read(actions=wide, action_units="unit")[1]["actions"].item() == pytest.approx(0.01)
    saved_buffer(d4rl_arrays(), env_ids=np.zeros(12, int))
    with pytest.raises(ConfigError, match="action_units=env"):
        read()
    assert read(action_units="env")[1]["actions"].item() == pytest.approx(0.2)


def test_actions_that_the_env_would_clip_are_clipped_once_their_units_are_stated(capsys):
    write_npz("demos", with_value("actions", 4, 7))
    assert read(action_units="env")[4]["actions"].item() == 1
    assert "8.33% of its actions' values are clipped" in capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"Widen env.action_low and env.action_high to 0 and 7"):
        read(action_units="env", narrowed_actions=True)
    write_npz("demos", d4rl_arrays() | {"actions": np.full(12, 0.9)})
    with pytest.raises(ConfigError, match="action_units=unit"):
        read(action_units="env")


@pytest.mark.parametrize("name", ["observations", "next_observations"])
def test_an_observation_may_overshoot_its_box_but_not_by_its_whole_width(name):
    write_npz("demos", arrays := d4rl_arrays())
    assert len(read(spaces.Box(0, 160, (1,)))) == 12
    with pytest.raises(ConfigError, match=r"episode 2: .*far outside the env's Box"):
        read(spaces.Box(0, 140, (1,)))
    arrays[name][7 if name == "observations" else 3] *= 255
    write_npz("demos", arrays)
    with pytest.raises(ConfigError, match=f": {name} is far outside"):
        read(spaces.Box(0, 400, (1,)))


def pictures(scene, dtype):
    frames = np.broadcast_to(scene.astype(dtype), (12, *scene.shape))
    write_npz("demos", d4rl_arrays() | {"observations": frames, "next_observations": frames})


SCENE = np.add.outer(np.arange(10) * 20, np.arange(8) % 3)[..., None] + [0, 5, 9]


@pytest.mark.parametrize("flipped", [False, True])
def test_pictures_that_are_upside_down_against_the_envs_are_turned(flipped, capsys):
    pictures(SCENE[::-1] if flipped else SCENE, np.uint8)
    rows = read(spaces.Box(0, 255, SCENE.shape, np.uint8), first_pictures={"": [SCENE + 3]})[:]
    assert (rows["obs"].numpy() == SCENE).all() and (rows["next_obs"].numpy() == SCENE).all()
    assert ("upside down" in capsys.readouterr().err) == flipped


def test_depth_in_other_units_than_the_envs_is_refused():
    depth = partial(read, spaces.Box(0, np.inf, SCENE.shape), image_keys=["obs"])
    pictures(SCENE / 100, np.float32)
    assert len(depth(first_pictures={"": [SCENE / 90]})) == 12
    with pytest.raises(ConfigError, match=r"values from 0 to 1.91, and the env's with 0.98"):
        depth(first_pictures={"": [0.98 + SCENE / 1e4]})


def test_a_saved_buffers_rows_are_never_joined_to_rows_that_they_do_not_lead_to(capsys):
    unended = d4rl_arrays() | dict.fromkeys(("terminals", "timeouts"), np.zeros(12, bool))
    saved_buffer(unended)
    read(action_units="env", n_step=5)
    assert "each row is its own episode, so algo.n_step cannot" in capsys.readouterr().err
    saved_buffer(unended, env_ids=np.zeros(12, int))
    assert read(action_units="env")[:]["steps"].tolist() == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3, 4]
    assert "2 of its rows do not follow" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="obs of step 4 is not next_obs of step 3"):
        read(action_units="env", history=2)


def test_hindsight_needs_the_final_observations():
    write_npz("demos", without("next_observations"))
    with pytest.raises(ConfigError, match="hindsight needs the goal"):
        read(hindsight=True)


def test_interleaved_episodes_keep_all_their_windows():
    arrays = d4rl_arrays(lengths=(3, 40))
    order = [0, 1, *range(3, 43), 2]  # the first waits until the second is over
    saved_buffer({name: x[order] for name, x in arrays.items()}, env_ids=np.greater(order, 2) * 1)
    assert read(action_units="env", history=3)[2]["obs"][:, 0].tolist() == [100, 101, 102]
