import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from learners.acting.policy import plain_copy
from learners.networks.inputs import random_shift
from learners.networks.normalizers import Normalizer, SparseNormalizer
from tests.envs import OBSERVATION_SPACES
from tests.learners.common import ALGORITHMS, make_batch, make_learner

T = torch.tensor


def test_statistics_in_pieces_equal_those_of_all_rows():
    rows, normalizer = torch.cat([torch.randn(100, 2), 50 + torch.randn(100, 2)]), Normalizer(2)
    for piece in rows.split([1, 99, 30, 70]):
        normalizer.observe(piece)
    torch.testing.assert_close(normalizer(rows), (rows - rows.mean(0)) / rows.std(0, correction=0))


def test_a_shift_moves_each_image_and_repeats_its_edge():
    images = torch.arange(9).view(1, 3, 3).repeat(2, 1, 1)
    moved = random_shift(images, T([[1, 0], [0, -1]])).tolist()
    assert moved == [[[3, 4, 5], [6, 7, 8], [6, 7, 8]], [[0, 0, 1], [3, 3, 4], [6, 6, 7]]]


@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_single_residual_width_makes_one_block(batch_norm):
    one, two = (
        make_learner("sac", network="residual", hidden=hidden, batch_norm=batch_norm)
        for hidden in [(8,), (8, 8)]
    )
    torch.testing.assert_close(one.tensors(), two.tensors(), rtol=0, atol=0)


def test_bf16_rounds_only_the_hidden_products():
    exact, rounded = make_learner("sac"), make_learner("sac", bf16=True)
    for learner in (exact, rounded):
        learner.critic.mlp.layers[-1].bias.data += 1000
    found, expected = (
        learner.update(make_batch(learner))["errors"] for learner in (rounded, exact)
    )
    assert not found.equal(expected)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)  # bf16 would step by 4 here


@pytest.mark.parametrize(
    ("picture", "is_rounded"),
    [(Box(0, 255, (20, 20, 3), np.uint8), True), (Box(0, 5, (20, 20, 1)), False)],
)
def test_bf16_rounds_convolutions_on_bytes_and_only_in_the_update(picture, is_rounded):
    exact, rounded = (make_learner("sac", picture, hidden=(8,), bf16=x) for x in (False, True))
    obs = make_batch(exact)["obs"]
    assert rounded.acting(obs).equal(exact.acting(obs)) != is_rounded
    torch.testing.assert_close(rounded.acting(obs), exact.acting(obs), atol=0.01, rtol=0)
    torch.testing.assert_close(plain_copy(rounded.acting)(obs), exact.acting(obs))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_silu_is_the_critics_alone(algo):
    learner = make_learner(algo, hidden=(4,), critic_activation="silu")
    for network, activate in [
        (learner.critic, lambda x: x * x.sigmoid()),
        (learner.target_critic, lambda x: x * x.sigmoid()),
        (learner.actor, lambda x: x.clamp(min=0)),
    ]:
        first, last = network.mlp.layers
        rows = torch.linspace(-9, 9, 5)[:, None].expand(-1, first.weight.shape[-2])
        torch.testing.assert_close(network.mlp(rows), last(activate(first(rows))))


def test_a_mostly_silent_input_is_damped_and_a_busy_one_is_not():
    rows, normalizer = T([[1.0, 4, 0], [3, 0, 0], [1, 0, 0], [3, 0, 0]]), SparseNormalizer(3)
    for piece in rows.split([1, 3]):
        normalizer.observe(piece)
    torch.testing.assert_close(normalizer(rows).std(0, correction=0), T([1, 0.25, 0]))


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("name", ["float64", "channels last"])
def test_the_size_is_that_of_the_built_networks_and_of_a_real_update(name, batch_norm):
    from torch.utils.flop_counter import FlopCounterMode

    settings = {"hidden": (128, 128), "atoms": 51, "batch_norm": batch_norm}
    learner = make_learner("sac", OBSERVATION_SPACES[name], **settings)
    size = learner.size(learner.spaces, learner.settings)
    trained = [*learner.actor.parameters(), *learner.critic.parameters()]
    assert size.parameters == sum(tensor.numel() for tensor in trained)
    with FlopCounterMode(display=False) as counter:
        learner.update(make_batch(learner))
    assert 16 * size.flops_per_row == pytest.approx(counter.get_total_flops(), rel=0.2)


def test_statistics_leave_no_copy_in_flight_from_a_temporary(monkeypatch):
    copy, non_blocking = torch.Tensor.copy_, []

    def watched(tensor, source, **options):
        non_blocking.append(options.get("non_blocking"))
        return copy(tensor, source)

    monkeypatch.setattr(torch.Tensor, "copy_", watched)
    Normalizer(2).observe(torch.ones(3, 2))
    assert non_blocking == [False, False]  # only CUDA stages such memory before it returns


@pytest.mark.parametrize("kind", [Normalizer, SparseNormalizer])
def test_a_constant_input_is_ignored_when_it_moves_and_a_tiny_one_is_not(kind):
    signs, normalizer = T([[-1.0], [1.0]]).repeat(50, 1), kind(4)
    normalizer.observe(T([0, 1, 0, 0]) + signs * T([0, 6e-8, 1e-17, 1e-8]))
    assert normalizer(T([1e-3, 1.001, 1e-3, 1e-8])).tolist() == pytest.approx([0, 0, 0, 1])
