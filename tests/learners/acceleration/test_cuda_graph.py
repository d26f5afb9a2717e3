from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from collectors.support.tree import map_leaves
from learners.acceleration import runners
from learners.acceleration.cuda_graph import CapturedStep, CaptureError, record_cuda_graph
from learners.acceleration.graph import trace
from learners.interface import RunnerPlan
from tests.envs import OBSERVATION_SPACES
from tests.helpers import CUDA, wait_until
from tests.learners.common import ALGORITHMS, EVERY_PART, VECTOR, make_batch, make_learner

pytestmark = pytest.mark.slow


def plan_with(**changes):
    plan = {"plain": False, "use_cache": True, "compile": True, "required": False, "wait": False}
    return RunnerPlan(**plan | {"threaded": False, "warn": pytest.fail} | changes)


def accelerated(learner, **changes):
    block = map_leaves(lambda column: column[None], make_batch(learner, seed=99))
    return learner.accelerate(block, plan_with(**changes))


def as_on_cuda(learner, **changes):
    """The learner's runner chooses as it would there, though the tensors stay where they are."""
    batch, device = learner.with_noise(make_batch(learner, seed=99)), learner.device
    learner.device = torch.device("cuda")
    learner._runner.accelerate(batch, plan_with(**changes))
    learner.device = device
    return learner._runner


def assert_agree(fast, plain, tolerance=1e-5):
    for seed in range(6):
        batch, close = make_batch(plain, seed=seed), {"atol": tolerance, "rtol": tolerance}
        torch.testing.assert_close(fast.update(batch), plain.update(batch), **close)
        torch.testing.assert_close(fast.state_dict(), plain.state_dict(), **close)
        # Rounding that piles up will one day flip a ReLU, so each update starts level.
        fast.load_state_dict(plain.state_dict())


@pytest.mark.parametrize(
    ("algo", "observation"),
    [
        ("sac", VECTOR),
        ("td3", OBSERVATION_SPACES["nested"]),
        ("discrete", OBSERVATION_SPACES["channels last"]),
    ],
    ids=["sac", "td3", "discrete pixels"],
)
def test_compiled_and_eager_updates_agree(algo, observation):
    parts = EVERY_PART | {"atoms": 11} if algo == "td3" else {}
    builder = make_learner(algo, observation, **parts)
    threaded = algo == "sac"
    runner = accelerated(builder, threaded=threaded)
    assert not runner.compiled
    wait_until(lambda: not runner.poll(), 350)
    # Other values of these settings need no new library.
    changed = parts | {
        "pessimism": 0.2,
        "lr": 1e-3,
        "gamma": 0.9,
        "tau": 0.1,
        "target_entropy": 0.3,
        "target_noise": 0.3,
        "seed": 4,
    }
    fast, plain = (make_learner(algo, observation, **changed) for _ in range(2))
    assert accelerated(fast, threaded=threaded, compile=False).compiled
    fast.step = None  # so that only the library can make its updates
    assert_agree(fast, plain, 1e-4)
    with pytest.raises(ValueError, match="compiled for"):
        fast.update(make_batch(fast, rows=8))
    other = make_learner(algo, observation, **parts | {"alpha": 0.2, "layer_norm": False})
    assert not accelerated(other, threaded=threaded, compile=False).compiled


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


def record_on_cpu(step):
    """As a CUDA graph does, this replays fixed operations on fixed tensors, and runs no Python."""
    outputs = {name: value.clone() for name, value in step().items()}
    graph = make_fx(step)()

    @torch.no_grad()
    def replay():
        for name, value in graph().items():
            outputs[name].copy_(value)

    return replay, outputs


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    ("algo", "fuse"), [("sac", False), ("td3", False), ("discrete", False), ("sac", True)]
)
def test_captured_and_eager_updates_agree(algo, fuse, device, monkeypatch):
    def record_by_calling(step):
        outputs = {name: value.clone() for name, value in step().items()}
        return lambda: [outputs[name].copy_(value) for name, value in step().items()], outputs

    parts = EVERY_PART | {"atoms": 11} if algo == "td3" else {}
    fast, plain = (make_learner(algo, device=device, **parts) for _ in range(2))
    record = record_cuda_graph if device == "cuda" else record_by_calling if fuse else record_on_cpu
    capture = partial(CapturedStep, record=record)
    monkeypatch.setattr(runners, "CapturedStep", capture)
    assert as_on_cuda(fast, compile=fuse).compiled
    assert_agree(fast, plain, 1e-4 if device == "cpu" else 1e-3)


@pytest.mark.parametrize(
    "frozen",
    ["critic.", "acting.", "target_critic.", "target_actor.", "actor_optimizer.", "inputs"],
)
def test_a_capture_that_leaves_anything_out_is_refused(frozen):
    learner, untouched = (make_learner("td3", policy_delay=1) for _ in range(2))
    kept = [x.detach() for name, x in learner.tensors().items() if name.startswith(frozen)]

    def record_badly(step):
        start = [tensor.clone() for tensor in kept]
        replay, outputs = record_on_cpu(step)

        def replay_badly():
            replay()
            for tensor, value in zip(kept, start, strict=True):
                tensor.copy_(value)

        return replay_badly, outputs

    def record_stale_inputs(step):
        outputs = {name: value.clone() for name, value in step().items()}
        return step, outputs

    batch = learner.with_noise(make_batch(learner))
    record, named = (record_badly, frozen[:-1]) if kept else (record_stale_inputs, "differs")
    with pytest.raises(CaptureError, match=named + "|actor_loss" * (frozen == "critic.")):
        CapturedStep(learner, batch, False, record)
    torch.testing.assert_close(learner.state_dict(), untouched.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("works", "count"), [([True, False], 0), ([False], 1), ([], 2)])
def test_cuda_falls_back_from_a_fused_graph_to_a_plain_one_to_eager(works, count, monkeypatch):
    def capture(learner, batch, fuse):
        if fuse not in works:
            raise RuntimeError("no kernel image")
        return CapturedStep(learner, batch, False, record_on_cpu)

    monkeypatch.setattr(runners, "CapturedStep", capture)
    learner, warnings = make_learner("sac"), []
    assert as_on_cuda(learner, warn=warnings.append).compiled is bool(works)
    assert ["no kernel image" in warning for warning in warnings] == [True] * count
    assert_agree(learner, make_learner("sac"))
    assert not as_on_cuda(make_learner("sac"), plain=True).compiled
