"""A checkpoint is written while the run goes on, and still holds the rows of its counters."""

import pickle
import signal
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from offpolicy import ReplayBuffer
from offpolicy.replay import files
from offpolicy.shared.fence import Fence
from offpolicy.storage import checkpoints
from offpolicy.storage.format import read_stored
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import SPAWN, Command, resume, small_run, small_words, started, wait_until

# Each row's obs is its step in the run, so any row that was overwritten too early shows.
COUNTING = ("env.id=tests.envs:Counter-v0", "env.kwargs.length=1e6", "checkpoint.keep=99")
EITHER = pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])
# Runs the command line, but dies half way through the second checkpoint's rows.
KILLED_AT_THE_FENCE = """
import os, sys, time
from offpolicy.commands.main import main
from offpolicy.replay import files

files.PIECE_BYTES, write, saves = 400, files.Snapshot.write, []

def dying(snapshot, file, pieces):
    saves.append(file)
    if len(saves) == 2:
        next(rows := pieces(*snapshot.members[files.ROWS]))
        time.sleep(1)
        os.kill(os.getpid(), 9)
    write(snapshot, file, pieces)

files.Snapshot.write = dying
main(sys.argv[1:])
"""


@pytest.fixture
def disk(monkeypatch):
    """A slow one. It is stuck after each checkpoint's first piece while the event is clear."""
    moving, write = threading.Event(), files.Snapshot.write
    moving.set()

    def slowly(pieces, *member):
        for piece in pieces(*member):
            yield piece
            assert moving.wait(60)
            time.sleep(0.02)

    monkeypatch.setattr(files, "PIECE_BYTES", 400)
    monkeypatch.setattr(files.Snapshot, "write", lambda *a: write(*a[:2], partial(slowly, a[2])))
    yield moving
    moving.set()


def assert_rows_match_counters():
    for folder in (folders := checkpoint_folders(Path("run"))):
        steps = read_stored(folder / "state.pt")["run"]["env_steps"]
        replay = ReplayBuffer.load(folder / "replay.npz")
        expected = list(range(max(steps - replay.capacity, 0), steps))
        assert replay[:]["obs"][:, 0].tolist() == replay[:]["serials"].tolist() == expected
    return len(folders)


@EITHER
@pytest.mark.parametrize("capacity", [32, 100])  # a chunk has 32 rows
@pytest.mark.slow
def test_writers_that_catch_up_with_the_copy_wait(count, capacity, disk):
    small_run(
        *COUNTING, f"collectors={{count: {count}, timeout: 5}}", f"replay.capacity={capacity}",
        "train={learning_starts: 32, total_steps: 600, updates_per_step: 0.05}",
        "checkpoint.every=150", "replay.sampler=prioritized",
    )  # fmt: skip
    assert assert_rows_match_counters() == 4


def test_without_the_fence_the_checkpoint_would_be_lost_and_never_wrong(disk, monkeypatch, capsys):
    monkeypatch.setattr(Fence, "blocks", lambda *_: False)
    settings = "train={learning_starts: 100, total_steps: 600, updates_per_step: 0.001}"
    small_run(*COUNTING, "replay.capacity=100", settings, "checkpoint.every=300")
    assert "overwrote the live replay's rows" in capsys.readouterr().err
    assert assert_rows_match_counters() == 1


@pytest.mark.slow
@EITHER
def test_learner_and_collectors_go_on_while_the_disk_is_stuck(count, disk, monkeypatch):
    def on_metrics(record):
        if record["step"] == 400:
            assert not checkpoint_folders(Path("run"))
            disk.set()

    monkeypatch.setattr(checkpoints, "QUICK_BYTES", 0)
    disk.clear()
    settings = (f"collectors.count={count}", "checkpoint.every=100", "train.total_steps=450")
    assert small_run(*COUNTING, *settings, on_metrics=on_metrics).updates == 350
    assert assert_rows_match_counters() in (2, 3)  # those due meanwhile are one, or the last


@pytest.mark.slow
def test_a_single_instance_finishes_its_episode_at_the_fence(disk):
    def release_the_disk():
        wait_until(
            lambda: Path("diary").exists() and Path("diary").read_text().count("step") == 200
        )
        disk.set()

    disk.clear()
    (watcher := threading.Thread(target=release_the_disk)).start()
    result = small_run(
        "env={id: 'tests.envs:Counter-v0', single_instance: true}", "collectors.count=1",
        "env.kwargs={length: 200, delay: 0.01, diary: diary}", "replay.capacity=40",
        "train={learning_starts: 40, total_steps: 200}", "checkpoint={every: 60, keep: 9}",
    )  # fmt: skip
    watcher.join()
    assert result.env_steps == 200
    assert assert_rows_match_counters() == 4


def own_a_fence(connection):
    fence = Fence()
    fence.move_to(10)
    connection.send_bytes(pickle.dumps(fence))
    time.sleep(600)


@pytest.mark.slow
def test_a_fence_falls_with_its_owner():
    near, far = SPAWN.Pipe()
    owner = started(own_a_fence, far)
    fence = pickle.loads(near.recv_bytes())
    assert [fence.blocks(oldest) for oldest in (10, 11, 11)] == [False, True, True]
    owner.kill()
    owner.join()
    assert not fence.blocks(11)


@pytest.mark.slow
def test_a_learner_killed_half_way_leaves_no_collector_waiting_and_the_earlier_checkpoint():
    settings = ("collectors.count=1", "replay.capacity=100", "checkpoint.every=200")
    words = small_words(*COUNTING, *settings, "env.kwargs.diary=diary", "train.total_steps=1e6")
    with Command("train", *words, python=("-c", KILLED_AT_THE_FENCE)) as command:
        assert command.process.wait(120) == -signal.SIGKILL
        wait_until(lambda: not command.family(), 30)
    assert Path("diary").read_text().endswith("closed\n")
    assert assert_rows_match_counters() == 1
    assert resume("train.total_steps=400").updates == 300
    assert not list(Path("run/checkpoints").glob(".*"))


@pytest.mark.slow
def test_waiting_at_the_fence_is_no_hang(disk):
    def on_metrics(record):
        if record["step"] == 150:
            threading.Timer(3, disk.set).start()

    disk.clear()
    settings = ("collectors={count: 1, timeout: 1}", "replay.capacity=100", "checkpoint.every=150")
    result = small_run(*COUNTING, *settings, "train.total_steps=299", on_metrics=on_metrics)
    assert (result.status, assert_rows_match_counters()) == ("finished", 2)
