import pickle

import numpy as np
import pytest
import torch

from offpolicy import RolloutRingBuffer
from tests.helpers import joined, started


def write(ring, number, timeout=None):
    for array in ring.write_buffer.values():
        array[...] = number
    return ring.signal_write_done(timeout)


def read(ring):
    (number,) = np.unique(np.concatenate([v.ravel() for v in ring.read_numpy_views().values()]))
    ring.advance_read()
    return number


def write_many(ring):
    for number in range(300):
        write(ring, number)


def test_a_slot_has_the_promised_fields():
    steps = dict.fromkeys(("log_probs", "rewards", "dones", "truncated"), (2, 3))
    assert RolloutRingBuffer(2, 3, 4, 5, critic_dim=6).slot_shapes == steps | {
        "obs": (2, 3, 4), "critic": (2, 3, 6), "actions": (2, 3, 5),
        "last_obs": (2, 4), "last_critic": (2, 6),
    }  # fmt: skip


def test_a_full_ring_drops_the_oldest_unread_rollout_and_counts_it():
    ring = RolloutRingBuffer(2, 3, 4, 1, num_slots=2)
    assert not ring.wait_for_data(0.01)
    for number in range(5):
        write(ring, number)
    assert (ring.available(), ring.dropped) == (2, 3)
    assert [read(ring), read(ring)] == [3, 4]
    with pytest.raises(RuntimeError, match="no rollout"):
        ring.read_numpy_views()


@pytest.mark.parametrize(("slots", "left"), [(1, []), (2, [9]), (3, [8, 9])])
def test_a_slot_being_read_is_never_overwritten(slots, left):
    ring = RolloutRingBuffer(2, 3, 4, 1, num_slots=slots)
    write(ring, 0)
    views = ring.read_numpy_views()
    for number in range(1, 10):
        write(ring, number)
    assert not views["obs"].any()
    assert [read(ring) for _ in range(ring.available())] == [0, *left]
    assert ring.dropped == 9 - len(left)


def test_a_waiting_writer_keeps_its_rollout_after_a_time_out():
    ring = RolloutRingBuffer(2, 3, 4, 1, num_slots=1, on_full="wait")
    assert [write(ring, 1), write(ring, 2, timeout=0.01), read(ring)] == [True, False, 1]
    assert ring.signal_write_done()
    assert (read(ring), ring.dropped) == (2, 0)


@pytest.mark.parametrize("wrong", [torch.zeros(2, 4), torch.zeros(2, 3, dtype=torch.float64)])
def test_a_wrong_destination_is_refused_before_any_copy(wrong):
    ring = RolloutRingBuffer(2, 3, 4, 1)
    write(ring, 7)
    destination = {name: torch.zeros(shape) for name, shape in ring.slot_shapes.items()}
    with pytest.raises(ValueError, match="rewards"):
        ring.copy_read_slot_to_torch(destination | {"rewards": wrong})
    assert not destination["obs"].any()
    ring.copy_read_slot_to_torch(destination)
    own = ring.read_torch("cpu")
    ring.advance_read()
    write(ring, 8)
    assert (destination["obs"] == 7).all()
    assert (own["last_obs"] == 7).all()


@pytest.mark.slow
@pytest.mark.usefixtures("each_kind_of_memory")
@pytest.mark.parametrize("on_full", ["drop", "wait"])
def test_rollouts_cross_processes_whole_and_in_order(on_full):
    ring = RolloutRingBuffer(8, 32, 64, 2, num_slots=2, on_full=on_full)
    assert len(pickle.dumps(ring)) < 2000
    writer, numbers = started(write_many, ring), []
    while 299 not in numbers:
        assert ring.wait_for_data(60)
        numbers.append(read(ring))
    assert joined([writer]) == [0]
    assert numbers == sorted(set(numbers))
    assert len(numbers) + ring.dropped == 300
    assert on_full == "drop" or ring.dropped == 0
