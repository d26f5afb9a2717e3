import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from learners.distributions import smooth_target_action, squashed_gaussian
from learners.losses.targets import project_onto_atoms, squared_error_loss, td_target
from learners.losses.values import CategoricalValues, ScalarValues
from learners.settings import Settings
from tests.learners.common import make_batch, make_learner

T = torch.tensor
ATOMS = T([-2.0, -1, 0, 1, 2])


def test_targets_worked_by_hand():
    batch = {"rewards": T([1.0, 1, 1]), "dones": T([0.0, 1, 1]), "truncated": T([0.0, 1, 0])}
    value = T([10.0, 10, 10])
    assert td_target(batch, value, 0.9).tolist() == [10, 10, 1]
    assert td_target(batch | {"discounts": T([0.5, 0.25, 0.5])}, value, 0.9).tolist() == [6, 3.5, 1]
    with pytest.raises(ValueError, match=r"shape \[batch\]"):
        td_target(batch, value[:, None], 0.9)


def test_the_twins_loss_worked_by_hand():
    q, target = T([[1.0, 2], [3, 0]]), T([0.0, 0])
    loss, errors = squared_error_loss(q, target, None)
    assert (loss, errors.tolist()) == (2.5 + 4.5, [2, 1])
    assert squared_error_loss(q, target, T([1.0, 0.5]))[0] == 1.5 + 4.5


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


@pytest.mark.parametrize(("pessimism", "expected"), [(1, [1, 2]), (0.5, [1.5, 3]), (0, [2, 4])])
def test_pessimism_runs_from_the_critics_mean_to_their_minimum(pessimism, expected):
    values = ScalarValues(Settings(pessimism=pessimism))
    assert values.joint_q(T([[1.0, 6], [3, 2]])).tolist() == expected


def test_a_projection_worked_by_hand():
    returns, probs = T([[-9.0, -0.25, 1, 2, 7]]), T([[0.1, 0.4, 0.2, 0.2, 0.1]])
    torch.testing.assert_close(
        project_onto_atoms(returns, probs, ATOMS), T([[0.1, 0.1, 0.3, 0.2, 0.3]])
    )
    assert project_onto_atoms(returns * torch.nan, probs, ATOMS).isnan().any()


@given(st.integers(0, 999), st.floats(0, 1), st.integers(1, 5))
def test_a_categorical_target_has_the_mean_of_the_scalar_one(seed, pessimism, critics):
    generator = torch.Generator().manual_seed(seed)
    settings = Settings(atoms=21, value_limit=10, pessimism=pessimism)
    categorical, scalar = CategoricalValues(settings), ScalarValues(settings)
    logits = 3 * torch.randn(critics, 3, 21, generator=generator)
    rewards, bonus = torch.rand(2, 3, generator=generator)
    batch = {"rewards": rewards, "dones": T([0.0, 1, 1]), "truncated": T([0.0, 1, 0])}
    target = categorical.target(batch, logits, T(0.8), bonus)
    torch.testing.assert_close(target.sum(1), torch.ones(3))
    expected = scalar.target(batch, categorical.q(logits), T(0.8), bonus)
    torch.testing.assert_close(target @ categorical.atoms, expected)
    assert expected[2] == rewards[2]


def test_the_categorical_loss_worked_by_hand():
    values = CategoricalValues(Settings(atoms=2, value_limit=1))
    logits, target = T([[[0.5, 0.5]], [[0.25, 0.75]]]).log(), T([[0.0, 1]])
    loss, errors = values.loss(logits, target, T([2.0]))
    assert (loss.item(), errors.item()) == pytest.approx((-2 * math.log(0.5 * 0.75), 0.75))
