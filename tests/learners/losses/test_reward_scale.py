import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learners.losses.reward_scale import RewardNormalizer
from offpolicy.storage.migrations import migrated

T = torch.tensor


def shown(*pieces, gamma=0.99, terminal=False, normalizer=None):
    """With `terminal`, each reward of at least 1 ends its episode."""
    normalizer = normalizer or RewardNormalizer(gamma)
    for rewards in pieces:
        dones = (rewards.abs() >= 1) * float(terminal)
        normalizer.observe({"rewards": rewards, "dones": dones, "truncated": 0 * dones})
    return normalizer


def dense(count=5000):
    return torch.randn(count, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("gamma", "reward"), [(0.9, 1), (0.99, 0.1), (1, 0.01)])
def test_a_steady_reward_of_any_size_is_scaled_to_one_value(gamma, reward):
    normalizer = shown(torch.zeros(1), gamma=gamma)
    assert normalizer(T(3.0)) == 3
    shown(torch.full((9999,), -500.0), normalizer=normalizer)
    assert normalizer(T(-500.0)) == pytest.approx(-reward, rel=1e-3)


@given(st.integers(-15, 15))
def test_dense_rewards_are_scaled_by_their_root_mean_square(exponent):
    rewards = dense() * 10.0**exponent
    scaled = shown(*rewards.split(700))(rewards)
    assert scaled.square().mean().sqrt() == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("floor", [0.0, 1e-7])
@pytest.mark.parametrize("paying", [20, 200, 2000])
def test_a_sparse_reward_that_could_go_on_is_worth_the_same_however_rare(paying, floor):
    normalizer = shown(torch.full((50_000,), floor), torch.ones(paying))
    assert 100 * normalizer(T(1.0)) == pytest.approx(15, rel=0.01)


@pytest.mark.parametrize(("rows", "value"), [(900, 3), (1_000_000, 15)])
def test_a_sparse_reward_that_ends_its_episode_counts_once(rows, value):
    normalizer = shown(torch.ones(1), torch.zeros(rows - 1), terminal=True)
    assert normalizer(T(1.0)) == pytest.approx(value)


@pytest.mark.parametrize("first", [True, False])
def test_a_few_outliers_leave_the_scale_alone_and_are_clipped(first):
    outliers = T([-1e6, 3e38, -1e4])
    normalizer = shown(*([outliers, dense()] if first else [dense(), outliers]))
    assert normalizer.scale == pytest.approx(shown(dense()).scale.item(), rel=1e-3)
    assert normalizer(outliers).tolist() == [-100, 100, -100]


def test_a_large_reward_that_keeps_coming_is_no_outlier():
    assert 100 * shown(dense(), torch.full((20,), 1e6))(T(1e6)) == pytest.approx(15, rel=0.01)


@pytest.mark.parametrize("squares", [12.0, 0.0])
def test_a_stored_root_mean_square_gives_the_same_scale_and_goes_on(squares):
    state = {"values.normalizer._extra_state": {"count": 3, "squares": squares}}
    migrated({"version": 1, "settings": {"gamma": 0.99}, "learner": state})
    normalizer = RewardNormalizer(0.99)
    normalizer.set_extra_state(state["values.normalizer._extra_state"])
    shown(T([2.0]), normalizer=normalizer)
    assert normalizer.scale == pytest.approx(0.05 if squares else 0.075)
