"""A capture that fails leaves the stream, the allocator and the learner sound."""

import gc
from contextlib import contextmanager, nullcontext

import pytest
import torch

from learners.acceleration import runners
from learners.acceleration.agreement import DisagreementError, require_agreement
from learners.acceleration.cuda_graph import CudaRecorder
from learners.networks.trunks import Dense
from tests.helpers import CUDA
from tests.learners.acceleration.test_cuda_graph import as_on_cuda, make_learner, record_by_calling
from tests.learners.common import assert_agree, make_block


class Cuda:
    """As torch 2.11's: if a capture ends badly, its stream stays and the allocator is not told."""

    def __init__(self, monkeypatch):
        self.current, self.capturing, self.waited = self.Stream(), None, []
        for name in ("Stream", "stream", "graph", "CUDAGraph", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
        monkeypatch.setattr(torch.cuda, "current_device", int)
        monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", self.end, raising=False)

    def Stream(self):  # noqa: N802
        return type(
            "Stream", (), {"wait_stream": lambda one, other: self.waited.append((one, other))}
        )()

    def CUDAGraph(self):  # noqa: N802
        return type("Graph", (), {"replay": None})

    def current_stream(self):
        return self.current

    def end(self, device, pool):
        assert self.capturing in (None, pool)
        self.capturing = None

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, pool, stream, capture_error_mode):
        before, self.current, self.capturing = self.current, stream, pool
        yield
        self.current, self.capturing = before, None


@pytest.mark.parametrize("fails_in", ["warm-up", "capture", None])
def test_the_stream_and_the_allocator_are_left_sound(fails_in, monkeypatch):
    cuda, record, collecting = Cuda(monkeypatch), CudaRecorder(), []
    main = cuda.current

    def work():
        collecting.append(gc.isenabled())
        if fails_in == ("capture" if cuda.capturing else "warm-up"):
            raise RuntimeError("not permitted")
        return {}

    with pytest.raises(RuntimeError) if fails_in else nullcontext():
        record(work, True)
    assert (cuda.current, cuda.capturing, cuda.waited[-1][0], gc.isenabled()) == (
        main,
        None,
        main,
        True,
    )
    assert collecting == ([True] if fails_in == "warm-up" else [True, True, True, False])


@pytest.mark.parametrize("device", [CUDA])
def test_on_a_gpu_a_capture_works_after_one_that_failed(device):
    x, main, record = torch.ones(2, device=device), torch.cuda.current_stream(), CudaRecorder()
    with pytest.raises(RuntimeError):
        record(lambda: {"read": x + x.sum().item()}, True)
    assert torch.cuda.current_stream() == main
    replay, outputs = record(lambda: {"twice": 2 * x}, True)
    replay()
    assert outputs["twice"].tolist() == [2, 2]


def test_a_capture_that_fails_in_mid_run_falls_back_and_loses_no_update(monkeypatch):
    def record(work, is_new):
        recording = record_by_calling(work, is_new)
        if has_begun:
            raise RuntimeError("operation not permitted when stream is capturing")
        return recording

    monkeypatch.setattr(runners, "CudaRecorder", lambda: record)
    learner, plain, warnings, has_begun = make_learner("sac"), make_learner("sac"), [], False
    runner = as_on_cuda(learner, compile=False, warn=warnings.append)
    assert runner.compiled
    block, has_begun = make_block(plain, 3), True
    block["weights"] = torch.ones_like(block["rewards"])  # no graph has this column
    for one in (learner, plain):
        one.update_block(block, lambda: False)
    assert_agree(learner, plain)
    assert (runner.compiled, len(warnings)) == (False, 1)


@pytest.mark.slow
def test_a_trained_bf16_learner_passes_the_check_and_a_broken_runner_fails_it():
    learner = make_learner("sac", hidden=(64, 64), bf16=True, lr=0.003, tau=0.2, gamma=0.9)
    block = make_block(learner, 2, rows=256)
    block["rewards"], block["dones"] = block["obs"][..., 0] - 20, block["truncated"]
    for _ in range(250):
        metrics = learner.update_block(block, lambda: False)
    assert metrics["q"][-1] < -150

    def unrounded(batches, should_stop):
        """As Inductor keeps float32 between the operations that it fuses."""
        layers = [one for one in learner.modules() if isinstance(one, Dense) and one.bf16]
        for rounds in (False, True):
            for layer in layers:
                layer.bf16 = rounds
            if not rounds:
                result = learner.update_block(batches, should_stop)
        return result

    require_agreement(learner, unrounded, block)
    with pytest.raises(DisagreementError):
        require_agreement(
            learner,
            lambda given, stop: unrounded({**given, "rewards": given["rewards"].flip(1)}, stop),
            block,
        )
