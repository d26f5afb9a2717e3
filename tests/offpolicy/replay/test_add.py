import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

from offpolicy import ReplayBuffer
from tests.envs import NESTED, OBSERVATION_SPACES
from tests.helpers import assert_whole, numbered, segments_held


def test_a_batch_has_the_promised_keys_shapes_and_dtypes():
    buffer = ReplayBuffer(10, 3, 2, critic_dim=4)
    rows = {name: torch.tensor(values.copy()) for name, values in numbered(range(5)).items()}
    buffer.add(**rows, critic=np.ones((5, 4)), next_critic=np.full((5, 4), 2))
    batch = buffer.sample(7)
    assert {name: tuple(values.shape[1:]) for name, values in batch.items()} == {
        **dict.fromkeys(("obs", "next_obs"), (3,)),
        **dict.fromkeys(("critic", "next_critic"), (4,)),
        **dict.fromkeys(("rewards", "dones", "truncated", "serials"), ()),
        "actions": (2,),
    }
    assert_whole(batch)
    assert batch.pop("serials").tolist() == batch["rewards"].tolist()
    assert {values.dtype for values in batch.values()} == {torch.float32}
    assert (batch["next_critic"] == 2).all()


def test_terminal_observations_replace_only_the_masked_rows():
    buffer, rows = ReplayBuffer(10, 3, 2, critic_dim=1), numbered([0, 1], dones=[False, True])
    rows["next_obs"][1] = np.nan  # replaced, so it does not matter
    buffer.add(
        **rows,
        terminal_mask=[False, True],
        terminal_next_obs=[[np.nan] * 3, [9] * 3],
        critic=[[0], [0]],
        next_critic=[[1], [1]],
        terminal_next_critic=[[7], [8]],
    )
    assert buffer[:]["next_obs"][:, 0].tolist() == [0.5, 9]
    assert buffer[:]["next_critic"][:, 0].tolist() == [1, 8]
    assert np.isnan(rows["next_obs"][1]).all()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"obs": np.zeros((2, 4))}, "obs has the shape"),
        ({"actions": np.zeros(2)}, "actions has the shape"),
        ({"rewards": np.zeros((2, 1))}, "rewards has the shape"),
        ({"rewards": 1.0}, "rewards needs the shape"),
        ({"rewards": [0, np.nan]}, "rewards is not finite .* row 1"),
        ({"next_obs": np.full((2, 3), np.inf)}, "next_obs is not finite"),
        ({"obs": np.full((2, 3), 1e300)}, "obs is not finite"),
        ({"obs": [[1, 2, 3], [1]]}, "obs is not an array"),
        ({"actions": [["a", "b"]] * 2}, "actions has the dtype"),
        ({"truncated": [False, True]}, "truncated is set without dones in row 1"),
        ({"dones": [0, 2]}, "dones is 2"),
        ({"next_critic": None}, "next_critic is missing"),
        ({"terminal_mask": [True, False]}, "terminal_next_obs is missing"),
        ({"terminal_next_obs": np.zeros((2, 3))}, "terminal_mask is missing"),
        ({"terminal_mask": [1, 0], "terminal_next_obs": np.zeros((1, 3))}, "terminal_next_obs has"),
        ({"terminal_mask": [1, 0], "terminal_next_obs": np.zeros((2, 3))}, "terminal_next_critic"),
        ({"env_ids": [0.5, 1]}, "env_ids"),
        ({"fields": {"cost": [1, 2]}}, "cost"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_rows_are_refused_by_name_and_nothing_is_written(change, named):
    buffer = ReplayBuffer(2, 3, 2, critic_dim=1)
    critic = {"critic": np.zeros((2, 1)), "next_critic": np.zeros((2, 1))}
    buffer.add(**numbered([1, 2]), **critic)
    with pytest.raises(ValueError, match=named):
        buffer.add(**numbered([3, 4]) | critic | change)
    assert buffer[:]["rewards"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: ReplayBuffer(0, 3, 2), "capacity"),
        (lambda: ReplayBuffer(4, 0, 2), "obs"),
        (lambda: ReplayBuffer(4, 3, 2, "toaster"), "device"),
        (lambda: ReplayBuffer(4, 3, 2, sampler="best"), "sampler"),
        (lambda: ReplayBuffer(4, 3, 2, fields={"rewards": 1}), "buffer's own"),
        (lambda: ReplayBuffer.from_spaces(4, spaces.Dict(t=spaces.Text(3)), 2), r"obs\.t"),
        (lambda: ReplayBuffer(4, 3, 2).add(**numbered(range(5))), "do not fit"),
        (lambda: ReplayBuffer(4, 3, 2).add(**numbered([1]), critic=[[1]]), "critic_dim=0"),
        (lambda: ReplayBuffer(4, 3, 2).sample(1), "empty"),
        (lambda: ReplayBuffer(4, 3, 2).sample(0), "batch_size"),
    ],
)
def test_bad_arguments_are_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()


def test_a_buffer_that_cannot_fit_is_refused_at_creation():
    with pytest.raises(MemoryError, match=r"GB of shared memory are needed.*Lower the capacity"):
        ReplayBuffer(10**12, 17, 6)


def test_what_is_returned_is_the_callers_own():
    buffer = ReplayBuffer(2, 3, 2)
    buffer.add(**numbered([1, 2]))
    batches = buffer.sample(4), buffer[:], buffer[0]
    buffer.sample(4)["obs"].zero_()
    buffer[0]["obs"].zero_()
    assert_whole(buffer[:])
    buffer.add(**numbered([3, 4]))
    buffer.close()
    for batch in batches:
        assert_whole(batch)
        assert batch["rewards"].max() <= 2
    with pytest.raises(ValueError, match="closed"):
        len(buffer)


def test_dropping_a_buffer_frees_its_memory():
    before = segments_held()
    buffer = ReplayBuffer(100, 3, 2, sampler="prioritized")
    buffer.add(**numbered([1]))
    buffer.sample(1, n_step=2, gamma=0.5)
    assert segments_held() > before
    del buffer
    assert segments_held() <= before


def test_images_cost_a_byte_a_value_and_come_back_exactly():
    space = OBSERVATION_SPACES["image and vector"]
    buffer = ReplayBuffer.from_spaces(1000, space, spaces.Discrete(4))
    obs = {key: value[None] for key, value in space.sample().items()}
    buffer.add(obs, [3], [0.0], obs, [False], [False])
    assert buffer.nbytes - 1000 * 100 < 2 * 1000 * 3 * 32 * 32 < 6.2e6
    assert buffer[0]["obs"]["img"].dtype == torch.uint8
    assert np.array_equal(buffer[0]["next_obs"]["img"], obs["img"][0])
    assert buffer.sample(2)["actions"].dtype == torch.int64
    for wrong in ({"actions": [0.5]}, {"obs": obs | {"img": obs["img"] / 255}}):
        rows = numbered([0]) | {"obs": obs, "next_obs": obs, "actions": [1]} | wrong
        with pytest.raises(ValueError, match="cannot hold"):
            buffer.add(**rows)


def test_nested_observations_keep_their_structure_and_declared_fields_their_dtype():
    buffer = ReplayBuffer.from_spaces(4, NESTED, 2, fields={"lives": ((2,), np.int8)})
    obs = {"a": np.ones((1, 3)), "b": {"c": [2], "d": (np.ones((1, 2)), [[0, 1]])}}
    rows = numbered([1]) | {"obs": obs, "next_obs": obs}
    buffer.add(**rows, fields={"lives": [[3, 4]]})
    batch = buffer.sample(1)
    assert batch["obs"]["b"]["d"][1].tolist() == [[0, 1]]
    assert (batch["lives"].tolist(), batch["lives"].dtype) == ([[3, 4]], torch.int8)
    with pytest.raises(ValueError, match=r"no part obs\.b\.c"):
        buffer.add(**rows | {"obs": {"a": obs["a"]}}, fields={"lives": [[3, 4]]})


def test_the_buffer_comes_without_gymnasium_tensorboard_or_torch():
    code = "from offpolicy import ReplayBuffer; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert not {"gymnasium", "tensorboard", "torch"} & set(loaded)
