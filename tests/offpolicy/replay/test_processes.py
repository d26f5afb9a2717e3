import os
import pickle
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from offpolicy import ReplayBuffer
from offpolicy.replay.ring import Ring
from tests.helpers import SPAWN, assert_whole, joined, numbered, started, wait_until

pytestmark = pytest.mark.slow


def add_from_pipe(connection, first):
    buffer = pickle.loads(connection.recv_bytes())
    for start in range(first, first + 250, 5):
        buffer.add(**numbered(range(start, start + 5)), env_ids=[0] * 5)


def add_for_good(buffer, first):
    for start in range(first, 2**22, 14):
        buffer.add(**numbered(range(start, start + 7), width=300), env_ids=[0] * 7)


def stop_inside_the_copy(buffer, number):
    def half_copy(ring, rows, slot):
        ring.rows[slot : slot + len(rows), :28] = rows[:, :28]
        os.kill(os.getpid(), number)

    Ring._copy_in = half_copy
    buffer.add(**numbered([77, 78]))


@pytest.mark.usefixtures("each_kind_of_memory")
def test_running_processes_add_through_a_small_pickle_and_no_row_is_lost():
    pipes = [SPAWN.Pipe() for _ in range(4)]
    writers = [started(add_from_pipe, far, 250 * index) for index, (_, far) in enumerate(pipes)]
    buffer = ReplayBuffer(1_000_000, 3, 2)
    assert len(pickle.dumps(buffer)) < 1000
    for near, _ in pipes:
        near.send_bytes(pickle.dumps(buffer))
    assert joined(writers) == [0] * 4
    assert_whole(buffer[:])
    episodes = [buffer.episode(one)["rewards"].tolist() for one in buffer.episode_ids()]
    assert sorted(episodes) == np.arange(1000).reshape(4, 250).tolist()


def test_no_row_is_torn_over_many_wraps_or_in_a_save():
    buffer = ReplayBuffer(64, 300, 2)
    writers = [started(add_for_good, buffer, first) for first in (1, 8)]
    try:
        wait_until(lambda: len(buffer.episode_ids()) == 2)
        for _ in range(300):
            assert_whole(batch := buffer.sample(64))
            assert batch["rewards"].min() > 0
        for _ in range(10):
            buffer.save("rows.npz")
            assert_whole(ReplayBuffer.load("rows.npz")[:])
        assert buffer[-1]["serials"] > 10 * 64
    finally:
        for writer in writers:
            writer.kill()


def test_a_writer_killed_inside_the_copy_leaves_nothing_readable():
    buffer = ReplayBuffer(4, 3, 2, sampler="prioritized")
    buffer.add(**numbered([1, 2, 3, 4]))
    buffer.sample(1)
    assert joined([started(stop_inside_the_copy, buffer, signal.SIGKILL)]) == [-signal.SIGKILL]
    assert set(buffer.sample(100)["rewards"].tolist()) == {3, 4}
    assert buffer._open()[0].records["obs"][0, 0] == 77  # the torn row is really there
    buffer.add(**numbered([5, 6]))
    assert buffer[:]["rewards"].tolist() == [3, 4, 5, 6]
    assert_whole(buffer[:])


def test_a_stopped_holder_gives_a_message_not_a_hang(monkeypatch):
    buffer = ReplayBuffer(4, 3, 2)
    writer = started(stop_inside_the_copy, buffer, signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    monkeypatch.setattr("offpolicy.shared.lock.DEADLINE_SECONDS", 0.2)
    with pytest.raises(TimeoutError, match="stopped"):
        buffer.add(**numbered([1]))
    writer.kill()
    joined([writer])
    buffer.add(**numbered([1]))
    assert len(buffer) == 1


def test_a_holder_that_makes_progress_is_waited_for(monkeypatch):
    monkeypatch.setattr("offpolicy.shared.lock.DEADLINE_SECONDS", 0.5)
    buffer = ReplayBuffer(4, 3, 2)
    other, lock = pickle.loads(pickle.dumps(buffer)), buffer._open()[0].lock
    with lock:
        thread = threading.Thread(target=other.add, kwargs=numbered([1]))
        thread.start()
        for _ in range(100):
            time.sleep(0.01)
            lock.keep_alive()
    thread.join()
    assert len(buffer) == 1


def test_threads_and_forked_children_exclude_each_other():
    buffer = ReplayBuffer(6000, 3, 2)

    def add(first):
        for start in range(first, first + 2000, 2):
            buffer.add(**numbered([start, start + 1]))

    if (child := os.fork()) == 0:
        try:
            add(0)
        finally:
            os._exit(0)
    thread = threading.Thread(target=add, args=(2000,))
    thread.start()
    add(4000)
    thread.join()
    os.waitpid(child, 0)
    assert sorted(buffer[:]["rewards"].tolist()) == list(range(6000))


@pytest.mark.usefixtures("each_kind_of_memory")
def test_a_stale_handle_says_so():
    buffer = ReplayBuffer(4, 3, 2)
    handle = pickle.dumps(buffer)
    buffer.close()
    with ReplayBuffer(4, 3, 2), pytest.raises(FileNotFoundError, match="stale"):
        pickle.loads(handle)
    assert not list(Path().glob("offpolicy-segment-*"))
