import os

import pytest
import torch

from tests.envs import OBSERVATION_SPACES
from tests.helpers import wait_until
from tests.learners.common import (
    EVERY_PART,
    VECTOR,
    assert_agree,
    make_block,
    make_learner,
    plan_with,
)

pytestmark = pytest.mark.slow


def accelerated(learner, **changes):
    return learner.accelerate(make_block(learner, 1, seed=99), plan_with(**changes))


@pytest.mark.parametrize(
    ("algo", "observation"),
    [
        ("mixed", VECTOR),
        ("td3", OBSERVATION_SPACES["nested"]),
        ("discrete", OBSERVATION_SPACES["channels last"]),
    ],
    ids=["mixed", "td3", "discrete pixels"],
)
def test_compiled_and_eager_updates_agree(algo, observation):
    parts = {
        "mixed": {"network": "residual"},
        "td3": EVERY_PART | {"atoms": 11, "batch_norm": True},
        "discrete": {"history": 2, "encoder": "gru", "shared_encoder": True},
    }[algo]
    builder = make_learner(algo, observation, **parts)
    threaded = algo == "mixed"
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
    assert len(fast.update_block(make_block(fast, 3), lambda: True)["errors"]) == 1
    assert fast.updates == plain.updates + 1
    with pytest.raises(ValueError, match="compiled for"):
        fast.update_block(make_block(fast, 1, rows=8), lambda: False)
    other = make_learner(algo, observation, **parts | {"alpha": 0.2, "layer_norm": False})
    assert not accelerated(other, threaded=threaded, compile=False).compiled


def test_eager_updates_give_way_to_the_compiler_and_stay_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFPOLICY_CACHE", str(tmp_path))
    waiting, plain = make_learner("sac"), make_learner("sac")
    runner, block, own, seen = accelerated(waiting), make_block(plain, 1), os.nice(0), []
    waiting.update_block(block, lambda: seen.append(os.nice(0)))
    runner.close()
    plain.update_block(block, lambda: seen.append(os.nice(0)))
    assert seen == [min(own + 10, 19), own]
    torch.testing.assert_close(waiting.tensors(), plain.tensors(), rtol=0, atol=0)


def test_a_compiled_bf16_update_is_as_near_to_fp32_as_an_eager_one():
    fast, plain, exact = (
        make_learner("sac", hidden=(40, 33), bf16=bf16) for bf16 in (True, True, False)
    )
    runner = accelerated(fast)
    wait_until(lambda: not runner.poll(), 350)
    fast.step, block = None, make_block(exact, 1)
    for learner in (fast, plain, exact):
        learner.update_block(block, lambda: False)

    def gradients(learner):
        moments = learner.state_dict().items()
        return torch.cat([x.flatten() for name, x in moments if "optimizer.mean" in name])

    ours, eagers = ((gradients(one) - gradients(exact)).norm() for one in (fast, plain))
    assert ours < 2 * eagers < 0.2 * gradients(exact).norm()
