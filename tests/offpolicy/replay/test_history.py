import json
import pickle

import numpy as np
import pytest

from offpolicy import ReplayBuffer
from offpolicy.datasets.interface import Origin
from offpolicy.replay.buffer import buffer_from_ring, ring_of
from offpolicy.replay.history import HistoryRing
from offpolicy.replay.ring import Ring
from offpolicy.shared.fence import Fence
from offpolicy.storage.replay_copy import ReplayCopy


def add(buffer, t, envs=(0,), done=False, **changes):
    """Each env's step from [env, t] to [env, t + 1]."""
    envs = np.array(envs)
    obs, next_obs = (np.stack([envs, envs * 0 + at], axis=1) for at in (t, t + 1))
    flags = np.full(len(envs), done)
    rows = {"obs": obs, "actions": obs[:, 1:], "rewards": obs[:, 1], "next_obs": next_obs}
    buffer.add(**rows | {"dones": flags, "truncated": flags, "env_ids": envs} | changes)


def assert_true_windows(batch):
    length, t = batch["obs"].shape[1], batch["rewards"].numpy()[:, None]
    for name, newest in (("obs", t), ("next_obs", t + 1)):
        assert (
            batch[name][..., 1].numpy() == np.maximum(newest + np.arange(1 - length, 1), 0)
        ).all()
        assert not batch[name][..., 0].diff().any()


def test_an_episodes_first_observation_pads_and_its_true_last_one_is_kept():
    buffer = ReplayBuffer(20, 2, 1, critic_dim=1, history=3)
    add(buffer, 0, critic=[[10]], next_critic=[[11]])
    finals = {"terminal_next_obs": [[0, 7]], "terminal_next_critic": [[17]], "terminal_mask": [1]}
    add(buffer, 1, done=True, critic=[[11]], next_critic=[[0]], **finals)
    add(buffer, 5, critic=[[15]], next_critic=[[16]])
    rows = buffer[:]
    assert rows["obs"][..., 1].tolist() == [[0, 0, 0], [0, 0, 1], [5, 5, 5]]
    assert rows["next_obs"][..., 1].tolist() == [[0, 0, 1], [0, 1, 7], [5, 5, 6]]
    assert rows["next_critic"][..., 0].tolist() == [[10, 10, 11], [10, 11, 17], [15, 15, 16]]
    assert buffer[1]["critic"].tolist() == [[10], [10], [11]]
    assert len(buffer) == 3


def test_each_observation_is_stored_once():
    image = ((84, 84, 3), np.uint8)
    assert ReplayBuffer(100, image, 6, history=3).nbytes / 100 < 1.01 * 84 * 84 * 3
    buffer = ReplayBuffer(1000, 2, 1, history=4)
    for t in range(500):
        add(buffer, t % 100, range(5), done=t % 100 == 99)
        assert len(buffer) >= min(5 * (t + 1), 1000 - 5 * (4 + 3))
    assert_true_windows(buffer[:])


@pytest.mark.parametrize("pause", [30, 60, 95, 250])
def test_an_env_that_paused_has_true_windows_and_costs_at_most_half_of_the_rows(pause):
    buffer = ReplayBuffer(100, 2, 1, history=4)
    slow = pickle.loads(pickle.dumps(buffer))
    for t in range(600):
        add(buffer, t)
        if t % pause == 0:
            add(slow, t // pause, [1])
            assert_true_windows(buffer[:])
        assert t < 100 or len(buffer) >= 40


def test_bad_input_is_named_and_nothing_is_written():
    buffer = ReplayBuffer(12, 2, 1, history=3)
    add(buffer, 0, [0, 1])
    for call, message in (
        (lambda: add(buffer, 1, env_ids=None), "needs env_ids"),
        (lambda: add(buffer, 2), "obs in row 0 is not the next_obs.*end_episodes"),
        (lambda: add(buffer, 1, [0, 1], env_ids=[1, 0]), "obs in row 1 is not"),
        (lambda: add(buffer, 1, [0, 0]), "obs in row 1 is not"),
        (lambda: add(buffer, 0, range(2, 9)), "take 14 observations.*capacity of 12"),
        (lambda: buffer.__setitem__(0, {"obs": np.zeros((3, 2))}), "share each observation"),
        (lambda: buffer.flat(0), "no flat vectors"),
        (lambda: ReplayBuffer(3, 2, 1, history=3), "takes 4 observations"),
        (lambda: ReplayBuffer(9, 2, 1, history=0), "history is 0"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    add(buffer, 1, [0, 1])
    assert len(buffer) == 4
    assert_true_windows(buffer[:])
    buffer.end_episodes([0])
    add(buffer, 9)
    assert buffer[-1]["obs"][:, 1].tolist() == [9, 9, 9]


@pytest.mark.parametrize("dies_in", [Ring, HistoryRing], ids=["frames", "rows"])
def test_a_writer_that_dies_inside_a_copy_leaves_only_whole_rows(dies_in, monkeypatch):
    buffer, copy_in = ReplayBuffer(40, 2, 1, history=3), Ring._copy_in

    def torn(ring, rows, slot):
        copy_in(ring, rows * 0 + 77 if type(ring) is dies_in else rows, slot)
        if type(ring) is dies_in:
            raise SystemExit

    for life in range(6):
        writer = pickle.loads(pickle.dumps(buffer))
        for t in range(7):
            add(writer, t, [2 * life, 2 * life + 1])
            assert_true_windows(buffer[:])
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Ring, "_copy_in", torn)
            add(writer, 7, [2 * life, 2 * life + 1])
        assert_true_windows(buffer[:])
        assert ring_of(buffer).committed == 14 * (life + 1)
        assert len(buffer) >= min(14 * (life + 1), 24)


def test_only_a_buffer_with_history_writes_version_2():
    for history, version in ((None, 1), (1, 2)):
        buffer = ReplayBuffer(10, 2, 1, history=history, path=f"{version}.bin")
        add(buffer, 0)
        buffer.save("rows.npz")
        assert json.loads(str(np.load("rows.npz")["meta"]))["version"] == version
        assert np.fromfile(f"{version}.bin", np.int64)[2] == version
    assert np.load("rows.npz")["frames"]["obs"].tolist() == [[0, 0], [0, 1]]
    assert_true_windows(ReplayBuffer(10, 2, 1, history=1, path="2.bin")[:])
    with pytest.raises(FileExistsError, match="same capacity and fields"):
        ReplayBuffer(10, 2, 1, history=2, path="2.bin")


def test_a_checkpoints_copy_is_whole_while_a_writer_goes_as_far_as_the_fence_allows(monkeypatch):
    monkeypatch.setattr("offpolicy.replay.files.PIECE_BYTES", 200)
    ring, fence, t = ring_of(ReplayBuffer(60, 2, 1, history=3)), Fence(), 0
    buffer, sampler = buffer_from_ring(ring, 0, None)

    def write_on():
        nonlocal t
        while t < 200 and not fence.blocks(ring.oldest_after(1)):
            add(buffer, t)
            t += 1

    write_on()
    before, copy, t = buffer[:], ReplayCopy(ring, sampler, fence, Origin(None, 1, (), ())), 0
    buffer.end_episodes()
    with open("copy.npz", "wb") as file:
        copy.write(file, write_on)
    assert t > 30
    assert ReplayBuffer.load("copy.npz")[:]["obs"].equal(before["obs"])
