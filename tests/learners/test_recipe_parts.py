import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learners.losses.targets import project_onto_atoms
from learners.losses.values import CategoricalValues, ScalarValues
from learners.networks.normalizers import RewardNormalizer, SparseNormalizer
from learners.settings import Settings
from tests.learners.common import ALGORITHMS, EVERY_PART, make_batch, make_learner

T = torch.tensor
ATOMS = T([-2.0, -1, 0, 1, 2])


@pytest.mark.parametrize(("pessimism", "expected"), [(1, [1, 2]), (0.5, [1.5, 3]), (0, [2, 4])])
def test_pessimism_runs_from_the_twins_mean_to_their_minimum(pessimism, expected):
    values = ScalarValues(Settings(pessimism=pessimism))
    assert values.joint_q(T([[1.0, 6], [3, 2]])).tolist() == expected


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


def test_a_projection_worked_by_hand():
    returns, probs = T([[-9.0, -0.25, 1, 2, 7]]), T([[0.1, 0.4, 0.2, 0.2, 0.1]])
    torch.testing.assert_close(
        project_onto_atoms(returns, probs, ATOMS), T([[0.1, 0.1, 0.3, 0.2, 0.3]])
    )
    assert project_onto_atoms(returns * torch.nan, probs, ATOMS).isnan().any()


@given(st.integers(0, 999), st.floats(0, 1))
def test_a_categorical_target_has_the_mean_of_the_scalar_one(seed, pessimism):
    generator = torch.Generator().manual_seed(seed)
    settings = Settings(atoms=21, value_limit=10, pessimism=pessimism)
    categorical, scalar = CategoricalValues(settings), ScalarValues(settings)
    logits = 3 * torch.randn(2, 3, 21, generator=generator)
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


def test_a_mostly_silent_input_is_damped_and_a_busy_one_is_not():
    rows, normalizer = T([[1.0, 4, 0], [3, 0, 0], [1, 0, 0], [3, 0, 0]]), SparseNormalizer(3)
    for piece in rows.split([1, 3]):
        normalizer.observe(piece)
    torch.testing.assert_close(normalizer(rows).std(0, correction=0), T([1, 0.25, 0]))


@pytest.mark.parametrize(("gamma", "reward"), [(0.9, 1), (0.99, 0.1), (1, 0.01)])
def test_a_steady_reward_of_any_size_is_scaled_to_one_value(gamma, reward):
    normalizer = RewardNormalizer(gamma)
    normalizer.observe(torch.zeros(1))
    assert normalizer(T(3.0)) == 3
    normalizer.observe(torch.full((9999,), -500.0))
    assert normalizer(T(-500.0)) == pytest.approx(-reward, rel=1e-3)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_takes_every_part_and_resumes_exactly(algo):
    parts = EVERY_PART | {"atoms": None if algo == "discrete" else 11}
    learner, resumed = make_learner(algo, **parts), make_learner(algo, **parts)
    learner.observe(make_batch(learner, seed=1))
    before = learner.actor.mlp.layers[0].weight.clone()
    for _ in range(learner.settings.policy_delay):
        learner.update(make_batch(learner))
    moved = (learner.actor.mlp.layers[0].weight - before).abs().max().item()
    assert (before.shape, moved) == ((3, 8), pytest.approx(1e-4, rel=0.01))
    resumed.load_state_dict(learner.state_dict())
    results = []
    for one in (learner, resumed):
        one.observe(make_batch(one, seed=2))
        results.append(one.update(make_batch(one, seed=3)))
    torch.testing.assert_close(*results, atol=0, rtol=0)
