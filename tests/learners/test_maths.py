import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from collectors.support.tree import map_leaves
from learners.acting.policy import NumpyPolicy, acting_copy, packed_weights
from learners.losses.distributions import smooth_target_action, squashed_gaussian
from learners.losses.targets import td_target, twin_loss
from learners.networks.inputs import random_shift
from learners.networks.normalizers import Normalizer
from learners.optim import Adam, polyak_update
from tests.envs import OBSERVATION_SPACES
from tests.learners.common import ALGORITHMS, make_batch, make_learner

T = torch.tensor


def test_targets_worked_by_hand():
    batch = {"rewards": T([1.0, 1, 1]), "dones": T([0.0, 1, 1]), "truncated": T([0.0, 1, 0])}
    value = T([10.0, 10, 10])
    assert td_target(batch, value, 0.9).tolist() == [10, 10, 1]
    assert td_target(batch | {"discounts": T([0.5, 0.25, 0.5])}, value, 0.9).tolist() == [6, 3.5, 1]
    with pytest.raises(ValueError, match=r"shape \[batch\]"):
        td_target(batch, value[:, None], 0.9)


def test_the_twins_loss_worked_by_hand():
    q, target = T([[1.0, 2], [3, 0]]), T([0.0, 0])
    loss, errors = twin_loss(q, target, None)
    assert (loss, errors.tolist()) == (2.5 + 4.5, [2, 1])
    assert twin_loss(q, target, T([1.0, 0.5]))[0] == 1.5 + 4.5


def test_log_probabilities_agree_with_torch_and_stay_finite_at_fifty():
    outputs, noise = torch.linspace(-1, 0.5, 20).view(5, 4), torch.linspace(-1, 1, 10).view(5, 2)
    actions, log_probs = squashed_gaussian(outputs, noise)
    reference = TransformedDistribution(
        Normal(outputs[:, :2], outputs[:, 2:].exp()), TanhTransform()
    )
    torch.testing.assert_close(log_probs, reference.log_prob(actions).sum(1), atol=1e-4, rtol=0)
    extreme = T([[50.0, -50, 0, 0]], requires_grad=True)
    _, log_prob = squashed_gaussian(extreme, noise[:1])
    assert log_prob.isfinite().all()
    assert torch.autograd.grad(log_prob, extreme)[0].isfinite().all()


def test_target_noise_differs_by_row_and_is_relative_to_each_range():
    from gymnasium.spaces import Box

    learner = make_learner("td3", actions=Box(np.float32([-1, -100]), np.float32([1, 100])))
    (noise,) = learner.with_noise(make_batch(learner, 256))["noise"]
    actions = smooth_target_action(
        torch.zeros(256, 2), noise, learner.target_noise, learner.target_noise_clip
    )
    assert actions.abs().max() == 0.5
    np.testing.assert_allclose(
        learner.spaces.to_env_units(actions.numpy()).std(0), [0.2, 20], rtol=0.15
    )


def test_adam_and_polyak_agree_with_their_references():
    ours, theirs, target = (torch.nn.Linear(3, 1) for _ in range(3))
    theirs.load_state_dict(ours.state_dict())
    adam, reference = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), 0.1)
    for inputs in torch.randn(5, 4, 3):
        adam.minimize(ours(inputs).square().mean(), T(0.1))
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    expected = 0.75 * target.weight + 0.25 * ours.weight
    polyak_update(target, ours, T(0.25))
    torch.testing.assert_close(target.weight, expected)


def test_the_moments_of_dead_units_never_become_denormal():
    learner = make_learner("td3")
    learner.critic.mlp.layers[0].bias.data.fill_(-100)
    learner.critic_optimizer.mean_0.fill_(1e-29)
    batch = make_batch(learner)
    for _ in range(300):
        learner.update(batch)
        smallest = learner.critic_optimizer.mean_0.min()
        assert smallest == 0 or smallest > torch.finfo().tiny


def test_statistics_in_pieces_equal_those_of_all_rows():
    rows, normalizer = torch.cat([torch.randn(100, 2), 50 + torch.randn(100, 2)]), Normalizer(2)
    for piece in rows.split([1, 99, 30, 70]):
        normalizer.observe(piece)
    torch.testing.assert_close(normalizer(rows), (rows - rows.mean(0)) / rows.std(0, correction=0))


def test_a_shift_moves_each_image_and_repeats_its_edge():
    images = torch.arange(9).view(1, 1, 3, 3).repeat(2, 1, 1, 1)
    moved = random_shift(images, T([[1, 0], [0, -1]]))[:, 0].tolist()
    assert moved == [[[3, 4, 5], [6, 7, 8], [6, 7, 8]], [[0, 0, 1], [3, 3, 4], [6, 6, 7]]]


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_a_collectors_copy_acts_as_the_learners_policy(algo, name):
    learner = make_learner(algo, OBSERVATION_SPACES[name], normalize_obs=True)
    batch, copy = make_batch(learner), acting_copy(learner.policy())
    learner.observe(batch)
    learner.update(batch)
    learner.update(batch)
    copy.load(packed_weights(learner.policy()).numpy())
    assert isinstance(copy, NumpyPolicy) is (name not in ("channels last", "image and vector"))
    obs = map_leaves(torch.Tensor.numpy, batch["obs"])
    for noise in (None, torch.randn(16, learner.spaces.action_dim)):
        found = copy(obs, None if noise is None else noise.numpy())
        np.testing.assert_allclose(found, learner.policy()(batch["obs"], noise).detach(), atol=1e-5)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_restored_learner_makes_the_identical_next_update(algo):
    first, second = make_learner(algo, normalize_obs=True), make_learner(algo, normalize_obs=True)
    for seed in range(5):
        first.observe(make_batch(first, seed=seed))
        first.update(make_batch(first, seed=seed))
    second.load_state_dict(first.state_dict())
    results = []
    for learner in (first, second):
        learner.observe(make_batch(learner))
        results.append(learner.update(make_batch(learner)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert all(tensor.grad is None for tensor in first.parameters())


def test_bf16_rounds_only_the_hidden_products():
    exact, rounded = make_learner("sac"), make_learner("sac", bf16=True)
    for learner in (exact, rounded):
        learner.critic.mlp.layers[-1].bias.data += 1000
    found, expected = (
        learner.update(make_batch(learner))["errors"] for learner in (rounded, exact)
    )
    assert not found.equal(expected)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)  # bf16 would step by 4 here
