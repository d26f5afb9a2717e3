import pickle
from pathlib import Path

import numpy as np
import pytest

from offpolicy import ReplayBuffer
from offpolicy.replay import files
from tests.helpers import assert_whole, full_disk, numbered


@pytest.fixture
def saved():
    buffer = ReplayBuffer(100, 3, 2)
    for start in (0, 65):
        buffer.add(**numbered(range(start, start + 65)), env_ids=np.arange(65) % 2)
    buffer.save("rows.npz")
    return Path("rows.npz")


def test_rows_and_the_write_position_come_back(saved):
    buffer = ReplayBuffer.load(saved)
    buffer.add(**numbered([130]), env_ids=[0])
    assert buffer[:]["rewards"].tolist() == buffer[:]["serials"].tolist() == list(range(31, 131))
    assert buffer.episode_ids() == [0, 1, 130]


def test_numpy_alone_reads_the_file(saved):
    with np.load(saved) as content:
        assert content["rows"]["obs"][:, 0].tolist() == list(range(30, 130))
    buffer = ReplayBuffer(1, {"скорость": 1}, 2)
    obs = {"скорость": [[4]]}
    buffer.add(**numbered([0]) | {"obs": obs, "next_obs": obs})
    buffer.save(saved)
    with np.load(saved) as content:
        assert content["rows"]["obs.скорость"].tolist() == [[4]]


def test_the_files_size_follows_the_rows_held():
    buffer = ReplayBuffer(1_000_000, 3, 2)
    buffer.add(**numbered(range(1000)))
    buffer.save("rows.npz")
    assert Path("rows.npz").stat().st_size < buffer.nbytes / 1000 + 4000


def test_a_smaller_capacity_keeps_the_newest_rows_and_says_so(saved):
    with pytest.warns(UserWarning, match="newest 10"):
        assert ReplayBuffer.load(saved, capacity=10)[:]["rewards"].tolist() == list(range(120, 130))


def test_read_only_maps_the_file_and_refuses_writes(saved):
    buffer = ReplayBuffer.load(saved, read_only=True)
    assert str(saved.absolute()) in Path("/proc/self/maps").read_text()
    assert buffer._open()[0].rows.ctypes.data % 64 == 0
    assert_whole(pickle.loads(pickle.dumps(buffer)).sample_sequences(4, 3))
    for write in (
        buffer.clear,
        lambda: buffer.add(**numbered([1])),
        lambda: buffer.__setitem__(0, {}),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()


def test_a_live_buffer_on_disk_is_shared_and_opens_again(saved):
    with ReplayBuffer(10, 3, 2, path="live") as buffer:
        pickle.loads(pickle.dumps(buffer)).add(**numbered([1, 2]))
    assert ReplayBuffer(10, 3, 2, path="live")[:]["rewards"].tolist() == [1, 2]
    before = saved.read_bytes()
    for path, capacity in (("live", 11), (saved, 10)):
        with pytest.raises(FileExistsError, match="another path"):
            ReplayBuffer(capacity, 3, 2, path=path)
    assert saved.read_bytes() == before
    assert len(ReplayBuffer.load(saved, live_path="second")) == 100
    with pytest.raises(ValueError, match="live buffer"):
        ReplayBuffer.load("live")
    with pytest.raises(OSError, match=r"could not reserve [0-9,]+ bytes"):
        ReplayBuffer(10**14, 3, 2, path="huge")
    assert not Path("huge").exists()


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.slow
def test_no_damage_goes_unnoticed(saved, read_only):
    whole, expected = saved.read_bytes(), ReplayBuffer.load(saved).flat(slice(None))
    for position in range(0, len(whole), 23):
        saved.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="truncated"):
            ReplayBuffer.load(saved, read_only)
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        try:
            assert ReplayBuffer.load(saved, read_only).flat(slice(None)).equal(expected)
        except files.ReplayFileError as error:
            assert "corrupt" in str(error) or "not a buffer" in str(error)


def test_foreign_and_newer_files_are_named(saved, monkeypatch):
    np.savez("other.npz", rows=np.zeros(3))
    Path("other.pkl").write_bytes(pickle.dumps([1]))
    for foreign in ("other.npz", "other.pkl"):
        with pytest.raises(ValueError, match="not a buffer that offpolicy saved"):
            ReplayBuffer.load(foreign)
    monkeypatch.setattr(files, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="newer"):
        ReplayBuffer.load(saved)


def test_a_failed_save_leaves_the_earlier_file_and_the_buffer(saved):
    before, buffer = saved.read_bytes(), ReplayBuffer(1000, 3, 2)
    buffer.add(**numbered(range(1000)))
    with full_disk(10_000), pytest.raises(OSError, match="earlier file is unchanged"):
        buffer.save(saved)
    assert saved.read_bytes() == before
    assert list(Path().iterdir()) == [saved]
    assert len(buffer) == 1000
