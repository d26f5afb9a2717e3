import os
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from collectors.envs.describe import SpaceOptions, describe
from offpolicy import ConfigError, ReplayBuffer
from offpolicy.datasets import interface
from offpolicy.datasets.dataset import Dataset
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.history import new_ring
from offpolicy.training.rings import layout_for
from tests.recordings import d4rl_arrays, write_hdf5, write_npz, write_robomimic

PLAIN, SMALL = spaces.Box(0, 1e6, (1,)), spaces.Box(-0.05, 0.05, (1,))
WRITERS = {
    "npz": write_npz,
    "compressed": partial(write_npz, save=np.savez_compressed),
    "hdf5": write_hdf5,
    "chunked": partial(write_hdf5, compression="gzip"),
    "robomimic": write_robomimic,
}


@pytest.fixture(autouse=True, params=[8, 1 << 22], ids=["small pieces", "one piece"])
def piece_bytes(request, monkeypatch):
    monkeypatch.setattr(interface, "PIECE_BYTES", request.param)


def read(obs=PLAIN, actions=SMALL, units=None, n_step=1, hindsight=False, limit=None, **options):
    options = SpaceOptions(**options)
    needs = interface.Needs(describe(obs, actions, options), options, limit, n_step, hindsight)
    dataset = Dataset("demos", needs, "demos.path", units, "demos.action_units")
    buffer, _ = buffer_from_ring(new_ring(layout_for(needs.spaces), dataset.capacity), 0, None)
    dataset.add_to(buffer)
    assert len(buffer) == dataset.rows
    return buffer


def without(name):
    return {key: array for key, array in d4rl_arrays().items() if key != name}


def with_value(name, row, value):
    arrays = d4rl_arrays()
    arrays[name] = arrays[name].astype(float)
    arrays[name][row] = value
    return arrays


def saved_buffer(arrays, **options):
    buffer = ReplayBuffer(99, 1, 1)
    names = ("observations", "actions", "rewards", "next_observations")
    dones = arrays["terminals"] | arrays["timeouts"]
    buffer.add(*(arrays[name] for name in names), dones, arrays["timeouts"], **options)
    buffer.save("demos")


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
def test_without_next_observations_a_timed_out_step_goes_and_its_episode_bootstraps(kind):
    WRITERS[kind]("demos", without("next_observations"))
    buffer = read()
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
        (with_value("actions", 4, 7), ", episode 1: its actions are outside.*step 0 is .7.*Clip"),
        (with_value("actions", 4, 0.9), ", episode 1: .*already scaled.*action_units=unit"),
        (with_value("terminals", 6, 2), ", episode 0: terminals is 2.0 in row 6"),
        (with_value("timeouts", 3, 0), ", episode 0: observations of step 4 is not next_obs"),
        (d4rl_arrays() | dict.fromkeys(("terminals", "timeouts"), np.zeros(12)), ".*has no end"),
        (without("timeouts"), ": it has no array timeouts.*It has actions, next_observations"),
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


def test_units_that_look_wrong_bring_a_warning(capsys):
    write_npz("demos", d4rl_arrays())
    read(actions=spaces.Box(-20, 20, (1,)))
    assert "look already scaled" in capsys.readouterr().err
    saved_buffer(d4rl_arrays(), env_ids=np.zeros(12, int))
    assert read()[1]["actions"].item() == pytest.approx(0.01)
    assert "demos.action_units=env" in capsys.readouterr().err
    assert read(units="env")[1]["actions"].item() == pytest.approx(0.2)
    assert not capsys.readouterr().err


def test_ends_that_seem_to_be_missing_are_named_where_they_matter(capsys):
    unended = d4rl_arrays() | dict.fromkeys(("terminals", "timeouts"), np.zeros(12, bool))
    for options, message in (
        ({}, "each row is an episode of its own, so algo.n_step cannot work"),
        ({"env_ids": np.zeros(12, int)}, "episode 0: obs of step 4 is not next_obs of step 3"),
    ):
        saved_buffer(unended, **options)
        read(units="env")
        assert not capsys.readouterr().err
        read(units="env", n_step=5)
        assert message in capsys.readouterr().err
    write_npz("demos", without("next_observations") | {"timeouts": np.zeros(12)})
    read(limit=5)
    assert "episode 0: it has 7 steps, and the env's time limit is 5" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="hindsight needs the goal"):
        read(hindsight=True)


def test_interleaved_episodes_keep_all_their_windows():
    arrays = d4rl_arrays(lengths=(3, 40))
    order = [0, 1, *range(3, 43), 2]  # the first waits until the second is over
    saved_buffer({name: x[order] for name, x in arrays.items()}, env_ids=np.greater(order, 2) * 1)
    assert read(units="env", history=3)[-1]["obs"][:, 0].tolist() == [100, 101, 102]
