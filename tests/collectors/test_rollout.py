import numpy as np
import pytest
import torch

from offpolicy import RolloutBuffer
from tests.envs import NESTED


@pytest.mark.parametrize("device", ["cpu", None])
def test_transitions_have_the_true_next_obs_and_no_padding(device):
    buffer = RolloutBuffer(2, 3, 1, 2, device)
    rollout = buffer.start_rollout()
    for slot in range(4):
        rollout["obs"][0, slot], rollout["obs"][1, slot] = slot, 10 + slot
    rollout["done"][1, 1] = rollout["truncated"][1, 1] = True
    rollout["final_obs"][1, 1] = 99
    rollout["reward"][:] = rollout["value"][:] = 1
    buffer.add(rollout)
    flat = buffer.get(flatten=True)
    assert flat["obs"][:, 0].tolist() == [0, 1, 2, 10, 11, 12]
    assert flat["next_obs"][:, 0].tolist() == [1, 2, 3, 11, 99, 13]
    assert flat["action"].shape == (6, 2)
    assert rollout["reward"][0].tolist() == [1, 1, 1, 0]
    assert rollout["value"][0].tolist() == [1, 1, 1, 1]
    rollout["obs"][:] = -1
    assert flat["obs"].min() == 0


def test_the_storage_is_allocated_once_and_attached_fields_are_dropped():
    buffer = RolloutBuffer(2, 3, 4, 1)
    rollout = buffer.start_rollout()
    address = rollout["obs"].data_ptr()
    buffer.add(rollout)
    assert buffer.is_full()
    whole = buffer.get(flatten=False)
    names = {
        "obs",
        "action",
        "sample_log_prob",
        "value",
        "reward",
        "done",
        "terminated",
        "truncated",
    }
    assert whole.keys() == names | {"final_obs"}
    assert {tuple(field.shape[:2]) for field in whole.values()} == {(2, 4)}
    whole["advantage"] = torch.zeros(2, 4)
    assert "advantage" not in buffer.start_rollout()
    assert buffer.start_rollout()["obs"].data_ptr() == address


def test_misuse_is_refused():
    buffer = RolloutBuffer(2, 3, 4, 1)
    for flatten in (True, False):
        with pytest.raises(RuntimeError, match="empty"):
            buffer.get(flatten)
    with pytest.raises(ValueError, match="not the buffer's storage"):
        buffer.add(dict(buffer.start_rollout()))
    (rollout := buffer.start_rollout())["reward"] = torch.zeros(2, 3)
    with pytest.raises(ValueError, match="reward"):
        buffer.add(rollout)
    buffer.add(buffer.start_rollout())
    with pytest.raises(RuntimeError, match="waiting"):
        buffer.start_rollout()


def test_observations_may_be_nested():
    buffer = RolloutBuffer(1, 2, NESTED, 1, None)
    rollout = buffer.start_rollout()
    rollout["obs"]["b"]["c"][0] = [1, 2, 3]
    buffer.add(rollout)
    following = buffer.get()["next_obs"]["b"]["c"]
    assert (following.tolist(), following.dtype) == ([2, 3], np.int64)
