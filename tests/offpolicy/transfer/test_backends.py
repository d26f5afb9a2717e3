"""One suite for all backends: on the CPU, on a device that completes copies late, and on CUDA."""

import numpy as np
import pytest
import torch

from collectors.support.tree import leaves, map_leaves
from offpolicy.replay.batches import as_batch, gather
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.history import new_ring
from offpolicy.replay.layout import HistoryLayout, Layout
from offpolicy.replay.ring import Ring
from offpolicy.transfer import choice, resident
from offpolicy.transfer.readback import MAX_PENDING, Readback
from offpolicy.transfer.streams import Streams, streams_for
from tests.helpers import CUDA

OBS = {"achieved_goal": 2, "desired_goal": 2, "image": ((3, 5), np.uint8)}
DRAWS = {
    "uniform": lambda sampler: sampler.draw(16),
    "n-step": lambda sampler: sampler.draw(8, 2, n_step=3, gamma=0.9),
    "prioritized": lambda sampler: sampler.draw(16, n_step=2, gamma=0.9),
    "sequences": lambda sampler: sampler.draw_sequences(4, 2),
    "hindsight": lambda sampler: sampler.draw(16, hindsight=0.5),
}


class LateCopy:
    """Reads its source only when somebody waits for it."""

    def __init__(self, source, honours_host_waits=True):
        self.source, self.destination = source, torch.full_like(source, 1)
        self.done, self.honours_host_waits = False, honours_host_waits

    def complete(self):
        if not self.done:
            self.destination.copy_(self.source)
        self.done = True

    def query(self):
        return self.done

    def synchronize(self):
        if self.honours_host_waits:
            self.complete()


class LateDevice(Streams):
    def __init__(self, host_waits=True, device_waits=True):
        super().__init__(torch.device("cpu"))
        self.host_waits, self.device_waits = host_waits, device_waits

    def upload(self, source):
        copy = LateCopy(source, self.host_waits)
        return copy.destination, copy

    download = upload

    def before_use(self, uploaded, event):
        if self.device_waits:
            event.complete()


@pytest.fixture(params=["cpu", "late", CUDA])
def streams(request):
    return LateDevice() if request.param == "late" else streams_for(torch.device(request.param))


class Rig:
    def __init__(self, backend, streams, kind="uniform"):
        self.ring = Ring.create(Layout(OBS, ((), np.int64), critic=3), 40)
        self.buffer, self.sampler = buffer_from_ring(
            self.ring, 0, 0.6 if kind == "prioritized" else None
        )
        self.transfer, self.draw = choice.BACKENDS[backend](self.ring, streams), DRAWS[kind]
        self.random = np.random.default_rng(0)

    def start(self, new_rows=14):
        """A function that tells whether the batch equals its host reference."""
        random, n = self.random.random, new_rows
        obs, next_obs = (
            {"achieved_goal": random((n, 2)), "desired_goal": random((n, 2))}
            | {"image": self.random.integers(0, 256, (n, 3, 5))}
            for _ in range(2)
        )
        self.buffer.add(
            obs, np.arange(n), random(n), next_obs, random(n) < 0.2, np.zeros(n),
            critic=random((n, 3)), next_critic=random((n, 3)), env_ids=np.arange(n) % 2,
        )  # fmt: skip
        self.transfer.prepare()
        draw = self.draw(self.sampler)
        columns = map_leaves(torch.tensor, draw.columns)
        expected = dict(leaves(as_batch(self.ring.layout, gather(self.ring, draw), columns)))
        arrived = self.transfer.start(draw)
        if isinstance(self.transfer, resident.ResidentTransfer):
            arrived = dict(arrived()).copy  # the gather is queued before later rows

        def agrees():
            found = dict(leaves(arrived()))
            assert found.keys() == expected.keys()
            assert all(found[path].dtype == value.dtype for path, value in expected.items())
            return all(found[path].cpu().equal(value) for path, value in expected.items())

        return agrees


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("backend", choice.BACKENDS)
def test_every_sampler_through_every_backend(backend, kind, streams, monkeypatch):
    monkeypatch.setattr(resident, "PIECE_BYTES", 500)
    rig = Rig(backend, streams, kind)
    assert all(rig.start(new_rows)() for new_rows in (14, 0, 30, 40, 3))
    rig.buffer[:] = {"rewards": np.full(40, 5.0)}
    assert rig.start(0)()
    rig.buffer.clear()
    assert rig.start()()


@pytest.mark.parametrize("backend", ["pinned", "resident"])
def test_batches_in_flight_keep_their_values(backend, streams):
    rig = Rig(backend, streams)
    if streams.device.type == "cuda":
        with torch.cuda.stream(streams._side):
            torch.cuda._sleep(10**9)
    assert all(agrees() for agrees in [rig.start() for _ in range(5)])


def test_without_the_hosts_wait_a_slot_is_refilled_too_early():
    rig = Rig("pinned", LateDevice(host_waits=False))
    assert [agrees() for agrees in [rig.start() for _ in range(3)]] == [False, True, True]


@pytest.mark.parametrize("backend", ["pinned", "resident"])
def test_without_the_devices_wait_a_batch_is_wrong(backend):
    rig = Rig(backend, LateDevice(device_waits=False))
    try:
        assert not rig.start()()
    except IndexError:  # the slots themselves had not arrived
        assert backend == "resident"


def test_results_come_back_in_order_and_a_bounded_number_late(streams):
    readback, received = Readback(streams), []
    for number in range(20):
        readback.request(torch.full((2,), 10.0 + number, device=streams.device), received.append)
        assert len(received) > number - MAX_PENDING
    assert not isinstance(streams, LateDevice) or len(received) == 20 - MAX_PENDING
    readback.deliver()
    assert [values[0] for values in received] == list(range(10, 30))


def test_auto_is_resident_only_where_the_ring_fits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 2000))
    cases = [(400, "cuda"), (900, "cuda"), (400, "cpu")]
    chosen = [choice.automatic_backend(size, torch.device(name)) for size, name in cases]
    assert chosen == ["resident", "pinned", "host"]


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("backend", choice.BACKENDS)
def test_windows_through_every_backend(backend, kind, streams, monkeypatch):
    monkeypatch.setattr(resident, "PIECE_BYTES", 500)
    ring = new_ring(HistoryLayout(Layout(OBS, ((), np.int64), critic=3), 3, actions=True), 60)
    buffer, sampler = buffer_from_ring(ring, 0, 0.6 if kind == "prioritized" else None)
    transfer, t = choice.BACKENDS[backend](ring, streams), np.arange(14)

    def seen(t):
        goals = dict.fromkeys(("achieved_goal", "desired_goal"), np.outer(t, [1, 1]))
        return goals | {"image": t[:, None, None] + np.zeros((3, 5), int)}, np.outer(t, [1, 2, 3])

    for first in range(0, 140, 14):
        (obs, critic), (next_obs, next_critic) = seen(first + t), seen(first + t + 2)
        flags = (first + t) % 11 == 0
        buffer.add(
            obs, t, t, next_obs, flags, flags, critic=critic, next_critic=next_critic, env_ids=t % 2
        )
        assert choice.agrees_with_plain_path(transfer, ring, lambda: DRAWS[kind](sampler))
