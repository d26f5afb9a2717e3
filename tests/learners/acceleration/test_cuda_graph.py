from dataclasses import astuple

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from collectors.support.tree import leaves, map_leaves
from learners.acceleration import runners
from learners.acceleration.agreement import DisagreementError
from learners.acceleration.cuda_graph import CapturedBlocks
from learners.acceleration.fingerprint import _draws
from learners.acceleration.graph import trace
from learners.blocks import LazyBatch
from learners.noise import Noise
from tests.envs import OBSERVATION_SPACES
from tests.helpers import CUDA
from tests.learners import common
from tests.learners.common import (
    ALGORITHMS,
    EVERY_PART,
    assert_agree,
    make_batch,
    make_block,
    plan_with,
)


class NoiseAsOnCuda(Noise):
    def draw(self, first, count, rows):
        return self.hashed(torch.arange(first, first + count, device=self.device), rows)


def make_learner(*args, **settings):
    learner = common.make_learner(*args, **settings)
    learner.noise = NoiseAsOnCuda(*astuple(learner.noise))
    return learner


def as_on_cuda(learner, **changes):
    """The learner's runner chooses as it would there, though the tensors stay where they are."""
    block, device = make_block(learner, 2, seed=99), learner.device
    learner.device = torch.device("cuda")
    runner = learner.accelerate(block, plan_with(**changes))
    learner.device = device
    return runner


def record_on_cpu(work, is_new):
    """As a CUDA graph does, this replays fixed operations on fixed tensors, and runs no Python."""
    outputs = {name: value.clone() for name, value in work().items()}
    graph = make_fx(work)()

    @torch.no_grad()
    def replay():
        for name, value in graph().items():
            outputs[name].copy_(value)

    return replay, outputs


def record_by_calling(work, is_new):
    outputs = {name: value.clone() for name, value in work().items()}
    return lambda: [outputs[name].copy_(value) for name, value in work().items()], outputs


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_update_is_one_graph_with_no_read_on_the_host(algo):
    parts = EVERY_PART | {"atoms": 11 if algo == "sac" else None}
    learner = make_learner(algo, OBSERVATION_SPACES["image and vector"], **parts)
    batch = learner.with_noise(make_batch(learner))
    graph, _ = trace(learner, batch, True)
    assert not [
        node for node in graph.graph.nodes if node.op == "get_attr" or "scalar_dense" in node.name
    ]
    step = learner.step
    learner.step = lambda batch, actor: step(batch, actor) if batch["rewards"].sum() else {}
    with pytest.raises(RuntimeError, match="scalar_dense"):
        trace(learner, batch, True)


class OnlyOnMeta(TorchDispatchMode):
    """Torch itself lets a scalar on the host pass, which a CUDA graph would then hold for good."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for argument in (*args, *(kwargs or {}).values()):
            for value in argument if isinstance(argument, list) else [argument]:
                assert not torch.is_tensor(value) or value.is_meta, f"{operation} on the host"
        has_no_meta_kernel = operation.overloadpacket is torch.ops.aten._fused_adam_
        return None if has_no_meta_kernel else operation(*args, **kwargs or {})


@pytest.fixture
def parameters_keep_their_identity():
    """They do when a module moves to CUDA, but by default not on the way to the meta device."""
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["image and vector", "nested"])
@pytest.mark.parametrize("every_part", [False, True])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_tensor_of_a_block_is_on_the_learners_device(
    algo, every_part, observation, parameters_keep_their_identity, monkeypatch
):
    extras = {"atoms": None if algo == "discrete" else 11, "bf16": True, "image_shift": 1}
    parts = EVERY_PART | extras | {"alpha": 0.1} if every_part else {}
    learner = common.make_learner(algo, OBSERVATION_SPACES[observation], "meta", **parts)
    block = make_block(learner, 2)
    if every_part:
        block |= dict.fromkeys(("weights", "discounts"), block["rewards"])
    monkeypatch.setattr("learners.acceleration.cuda_graph.require_agreement", lambda *_: None)

    def record(work, is_new):
        with OnlyOnMeta():
            return lambda: None, work()

    captured = CapturedBlocks(learner, block, False, record)
    with OnlyOnMeta():
        for run in (learner.update_block, captured):
            assert run(block, lambda: False)["errors"].shape == (2, 16)
        learner.gamma = learner.tau.new_ones((), device="cpu")
        block.pop("discounts", None)
        with pytest.raises(AssertionError, match="on the host"):
            learner.update_block(block, lambda: False)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    ("algo", "fuse"), [("sac", False), ("td3", False), ("discrete", False), ("sac", True)]
)
def test_captured_and_eager_updates_agree(algo, fuse, device, monkeypatch):
    parts = EVERY_PART | {"atoms": 11} if algo == "td3" else {}
    fast, plain = (make_learner(algo, device=device, **parts) for _ in range(2))
    if device == "cpu":
        record = record_on_cpu if algo == "td3" else record_by_calling
        monkeypatch.setattr(runners, "CudaRecorder", lambda: record)
    assert as_on_cuda(fast, compile=fuse, longest_block=2).compiled
    assert_agree(fast, plain, 1e-4 if device == "cpu" else 1e-3)


@pytest.mark.slow
def test_a_block_with_its_gather_and_its_noise_is_one_launch():
    fast, plain = (make_learner("td3") for _ in range(2))
    table, launches, gathers = make_batch(plain, rows=50), [], []

    def gather(sources):
        gathers.append(sources)
        return map_leaves(lambda column: column[sources["slots"]], table)

    def record(work, is_new):
        replay, outputs = record_on_cpu(work, is_new)
        return lambda: launches.append(replay()), outputs

    def draw():
        return LazyBatch({"slots": torch.randint(50, (2, 16))}, gather, 2)

    torch.manual_seed(0)
    runner = CapturedBlocks(fast, draw(), False, record, 2)
    for _ in range(3):
        block, launches[:], gathers[:] = draw(), [], []
        found = runner(block, lambda: False)
        assert (len(launches), len(gathers)) == (1, 0)
        torch.testing.assert_close(found, plain.update_block(block, lambda: False))
    assert dict(leaves(fast.state_dict()))["_extra_state", "updates"] == 6


@pytest.mark.slow
def test_blocks_of_any_length_need_no_capture_after_the_start():
    fast, plain = (make_learner("td3", policy_delay=3) for _ in range(2))
    captures = []

    def record(work, is_new):
        captures.append(is_new)
        return record_by_calling(work, is_new)

    runner = CapturedBlocks(fast, make_block(fast, 1), False, record, 12)
    assert len(captures) == 3 + 3  # each place in the period, and 3, 6 and 12 updates
    for count in (1, 12, 7, 11, 2, 12):
        block = make_block(plain, count, seed=count)
        found, expected = runner(block, lambda: False), plain.update_block(block, lambda: False)
        torch.testing.assert_close(found, expected)
    assert len(captures) == 6 and fast.updates == 45


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_and_recurrent_kernels_draw_only_with_dropout(dropout):
    graph = torch.fx.Graph()
    aten, x = torch.ops.aten, graph.placeholder("x")
    attention = aten._scaled_dot_product_flash_attention_for_cpu.default
    weights = x, [x], 4, x, x, None, 3, 8, 0, 1, True, dropout, True, False, [], None
    nodes = [
        graph.call_function(attention, (x, x, x, dropout) if dropout else (x, x, x)),
        graph.call_function(aten._cudnn_rnn.default, weights),
        graph.call_function(aten.rand_like.default, (x,)),
    ]
    module = torch.fx.GraphModule({}, graph)
    assert [_draws(module, node) for node in nodes] == [bool(dropout), bool(dropout), True]


@pytest.mark.parametrize(
    "frozen",
    ["critic.", "acting.", "target_critic.", "target_actor.", "actor_optimizer.", "inputs"],
)
def test_a_capture_that_leaves_anything_out_is_refused(frozen):
    learner, untouched = (make_learner("td3", policy_delay=1) for _ in range(2))
    kept = [x.detach() for name, x in learner.tensors().items() if name.startswith(frozen)]

    def record_badly(work, is_new):
        start = [tensor.clone() for tensor in kept]
        replay, outputs = record_by_calling(work, is_new)

        def replay_badly():
            replay()
            for tensor, value in zip(kept, start, strict=True):
                tensor.copy_(value)

        return replay_badly, outputs

    def record_stale_inputs(work, is_new):
        return work, {name: value.clone() for name, value in work().items()}

    record, named = (record_badly, frozen[:-1]) if kept else (record_stale_inputs, "differs")
    with pytest.raises(DisagreementError, match=named):
        CapturedBlocks(learner, make_block(learner, 2), False, record)
    torch.testing.assert_close(learner.state_dict(), untouched.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("works", "count"), [([True, False], 0), ([False], 1), ([], 2)])
def test_cuda_falls_back_from_a_fused_graph_to_a_plain_one_to_eager(works, count, monkeypatch):
    def capture(learner, batches, fuse, record, longest):
        if fuse not in works:
            raise RuntimeError("no kernel image")
        return CapturedBlocks(learner, batches, False, record_by_calling)

    monkeypatch.setattr(runners, "CapturedBlocks", capture)
    learner, warnings = make_learner("sac"), []
    assert as_on_cuda(learner, warn=warnings.append).compiled is bool(works)
    assert ["no kernel image" in warning for warning in warnings] == [True] * count
    assert_agree(learner, make_learner("sac"))
    assert not as_on_cuda(make_learner("sac"), plain=True).compiled
