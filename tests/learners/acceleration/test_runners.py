import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from learners.acceleration.aot import CompiledStep
from learners.acceleration.cuda_graph import CapturedStep, record_cuda_graph
from learners.acceleration.graph import trace
from tests.envs import OBSERVATION_SPACES
from tests.helpers import CUDA, wait_until
from tests.learners.common import ALGORITHMS, EVERY_PART, VECTOR, make_batch, make_learner

pytestmark = pytest.mark.slow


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
    step = CompiledStep(builder, make_batch(builder), threaded=algo == "sac")
    assert not step.load()
    step.start_building()
    wait_until(lambda: not step.building(), 350)
    assert step.failure is None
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
    fast.fast_step = CompiledStep(fast, make_batch(fast), threaded=algo == "sac")
    assert fast.fast_step.load()
    assert_agree(fast, plain, 1e-4)
    with pytest.raises(ValueError, match="compiled for"):
        fast.update(make_batch(fast, rows=8))
    other = make_learner(algo, observation, alpha=0.2, **parts)
    assert not CompiledStep(other, make_batch(other), threaded=algo == "sac").load()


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
def test_captured_and_eager_updates_agree(algo, fuse, device):
    def record_by_calling(step):
        outputs = {name: value.clone() for name, value in step().items()}
        return lambda: [outputs[name].copy_(value) for name, value in step().items()], outputs

    parts = EVERY_PART | {"atoms": 11} if algo == "td3" else {}
    fast, plain = (make_learner(algo, device=device, **parts) for _ in range(2))
    record = record_cuda_graph if device == "cuda" else record_by_calling if fuse else record_on_cpu
    fast.fast_step = CapturedStep(fast, make_batch(fast, seed=99), fuse, record)
    assert_agree(fast, plain, 1e-4 if device == "cpu" else 1e-3)


def test_a_broken_capture_is_refused_and_leaves_the_learner_as_it_was():
    learner, untouched = make_learner("sac"), make_learner("sac")
    with pytest.raises(AssertionError):
        CapturedStep(learner, make_batch(learner), False, lambda step: (lambda: None, step()))
    torch.testing.assert_close(learner.state_dict(), untouched.state_dict(), atol=0, rtol=0)
