import numpy as np
import pytest
import torch
from gymnasium import spaces

from learners.networks.recurrent import STATE_WIDTH
from tests.helpers import CUDA
from tests.learners.common import (
    ALGORITHMS,
    assert_agree,
    make_batch,
    make_block,
    make_learner,
    plan_with,
)

CAMERA = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 3), np.uint8), state=spaces.Box(-1, 1, (2,)))


def test_the_recurrent_encoder_is_torchs_gru_over_the_steps_in_order():
    parts = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.MultiDiscrete([2, 3]))
    learner = make_learner("sac", parts, history=4, encoder="gru")
    encoder, obs = learner.actor.encoders, make_batch(learner)["obs"]
    reference = torch.nn.GRU(7, STATE_WIDTH, batch_first=True)
    for side, layer in (("ih", encoder.from_input), ("hh", encoder.from_state)):
        for kind in ("weight", "bias"):
            getattr(reference, f"{kind}_{side}_l0").data = getattr(layer, kind).data
    codes = [torch.nn.functional.one_hot(obs["b"][..., i], n) for i, n in enumerate((2, 3))]
    steps = torch.cat([obs["a"], *codes], dim=2)
    state, newest = encoder(learner.acting.inputs(obs))
    torch.testing.assert_close(state, reference(steps)[1][0])
    assert newest.equal(steps[:, -1])


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_update_encodes_each_batch_of_images_once(algo):
    learner = make_learner(algo, CAMERA, history=2, shared_encoder=True, policy_delay=1)
    (encoder,) = learner.policy().inputs.image_encoders
    calls = []
    encoder.register_forward_hook(lambda *_: calls.append(1))
    learner.update(make_batch(learner))
    assert len(calls) == 2  # the observations, and the next ones


@pytest.mark.parametrize("encoder", ["auto", "gru"])
def test_only_the_critics_loss_trains_a_shared_encoder(encoder):
    def trained(policy_delay):
        settings = {"encoder": encoder, "shared_encoder": True, "policy_delay": policy_delay}
        learner = make_learner("sac", CAMERA, history=2, **settings)
        before = [weight.clone() for weight in learner.policy().inputs.parameters()]
        learner.update(make_batch(learner))
        after = list(learner.policy().inputs.parameters())
        assert before
        assert not any(map(torch.equal, before, after))
        return after

    assert all(map(torch.equal, trained(policy_delay=1), trained(policy_delay=2)))


@pytest.mark.parametrize("encoder", ["auto", "gru"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_size_counts_every_trained_weight_and_most_of_the_work(encoder, shared):
    from torch.utils.flop_counter import FlopCounterMode

    learner = make_learner("sac", CAMERA, history=3, encoder=encoder, shared_encoder=shared)
    size = learner.size(learner.spaces, learner.settings)
    assert size.parameters == sum(
        weight.numel()
        for weight in learner.actor_optimizer.trained + learner.critic_optimizer.trained
    )
    with FlopCounterMode(display=False) as counter:
        learner.update(make_batch(learner))
    assert 1 <= 16 * size.flops_per_row / counter.get_total_flops() < 1.5


@pytest.mark.parametrize("device", [CUDA])
def test_a_shared_recurrent_encoder_of_images_is_captured(device):
    settings = {"history": 2, "encoder": "gru", "shared_encoder": True, "device": device}
    fast, plain = (make_learner("sac", CAMERA, **settings) for _ in range(2))
    acceleration = fast.accelerate(make_block(fast, 1), plan_with(wait=True))
    assert acceleration.compiled
    assert_agree(fast, plain, tolerance=1e-3)
