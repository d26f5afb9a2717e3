import json
import pickle
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from offpolicy import ReplayBuffer, bootstrap_mask
from offpolicy.replay.buffer import buffer_from_ring, ring_of
from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.priorities import SumTree
from tests.helpers import numbered

CHI_SQUARE_LIMIT = 85.35  # 49 degrees of freedom, p = 0.001


def chi_square(numbers, shares):
    counts = np.bincount(numbers.flatten().long(), minlength=len(shares))
    expected = counts.sum() * np.asarray(shares) / np.sum(shares)
    assert counts.min() > 0
    return ((counts - expected) ** 2 / expected).sum()


def prioritized(capacity, exponent):
    return buffer_from_ring(Ring.create(Layout(3, 2), capacity), 0, exponent)


def test_uniform_sampling_is_uniform_across_the_wrap():
    buffer = ReplayBuffer(50, 3, 2, seed=0)
    for start in (0, 40):
        buffer.add(**numbered(np.arange(start, start + 40) - 30))
    drawn = buffer.sample(50_000)["rewards"]
    assert chi_square(drawn, np.ones(50)) < CHI_SQUARE_LIMIT
    assert chi_square(drawn, np.linspace(1, 1.2, 50)) > CHI_SQUARE_LIMIT


@pytest.mark.parametrize(("recent", "fits"), [(0.6, True), (0.55, False)])
def test_recent_rows_are_the_newest_of_eight_across_the_wrap(recent, fits):
    buffer, sampler = prioritized(50, None)
    for start in (0, 40):
        buffer.add(**numbered(np.arange(start, start + 40) - 30))
    with ring_of(buffer).lock:
        serials = sampler.draw(500, 100, recent=recent).serials
    shares = 0.4 / 50 + 0.6 * np.diff(np.linspace(0, 1, 51) ** 8)
    assert (chi_square(buffer[serials - 30]["rewards"], shares) < CHI_SQUARE_LIMIT) == fits


def test_each_handle_has_its_own_repeatable_stream():
    def draws():
        buffer = ReplayBuffer(50, 3, 2, seed=3)
        buffer.add(**numbered(range(50)))
        handles = [buffer, *(pickle.loads(pickle.dumps(buffer)) for _ in range(2))]
        return [tuple(handle.sample(20)["serials"].tolist()) for handle in handles]

    assert draws() == draws()
    assert len(set(draws())) == 3


def test_n_step_windows_keep_to_their_env_and_stop_at_the_write_position():
    buffer = ReplayBuffer(8, 3, 2, seed=0)
    for step in range(15):
        buffer.add(**numbered([step, 100 + step]) | {"rewards": [1, 1]}, env_ids=[0, 1])
    batch = buffer.sample(200, n_step=3, gamma=0.5)
    found = {
        (obs % 100, last - obs - 0.5, reward, discount)
        for obs, last, reward, discount in zip(
            *(
                x.tolist()
                for x in (
                    batch["obs"][:, 0],
                    batch["next_obs"][:, 0],
                    batch["rewards"],
                    batch["discounts"],
                )
            ),
            strict=True,
        )
    }
    assert found == {
        (11, 2, 1.75, 0.125),
        (12, 2, 1.75, 0.125),
        (13, 1, 1.5, 0.25),
        (14, 0, 1, 0.5),
    }


@pytest.mark.parametrize(("truncated", "discount"), [(True, 0.25), (False, 0.0)])
def test_n_step_returns_stop_at_an_episodes_end(truncated, discount):
    buffer = ReplayBuffer(8, 3, 2, seed=0)
    buffer.add(**numbered([1, 2, 100], [0, 1, 0], [0, truncated, 0]), env_ids=[0, 0, 0])
    batch = buffer.sample(50, n_step=3, gamma=0.5)
    first = batch["serials"] == 0
    masked = batch["discounts"] * bootstrap_mask(batch["dones"], batch["truncated"])
    assert set(batch["rewards"][first].tolist()) == {2.0}
    assert set(masked[first].tolist()) == {discount}
    assert set(batch["next_obs"][first, 0].tolist()) == {2.5}


def test_the_index_stays_right_over_many_wraps_with_an_endless_episode():
    buffer = ReplayBuffer(64, 3, 2, seed=0)
    for step in range(600):
        buffer.add(**numbered([step, 1000 + step], dones=[0, step % 5 == 4]), env_ids=[0, 1])
        if step > 2:
            steps = buffer.sample_sequences(8, 3)["rewards"]
            assert (steps.diff() == 1).all()
            assert (steps[steps[:, 0] >= 1000, 0] % 5 <= 2).all()


@pytest.mark.parametrize("loners", [0, 20_000])
def test_sequences_are_uniform_over_windows_however_rare(loners):
    buffer = ReplayBuffer(30_000, 3, 2, seed=0)
    buffer.add(**numbered(range(13)), env_ids=[0] * 13)
    buffer.add(**numbered(range(10, 53)), env_ids=[1] * 43)
    buffer.add(**numbered([-1] * loners))
    batch = buffer.sample_sequences(20_000, length=4)
    assert batch["obs"].shape == (20_000, 4, 3)
    assert chi_square(batch["rewards"][:, 0], np.ones(50)) < CHI_SQUARE_LIMIT


@pytest.mark.parametrize("capacity", [50, 100_000])
def test_rows_are_drawn_in_proportion_to_their_priority(capacity):
    buffer = ReplayBuffer(capacity, 3, 2, seed=0, sampler="prioritized", priority_exponent=0.5)
    buffer.add(**numbered(range(50)))
    buffer.update_priorities(np.arange(50), -(np.arange(1, 51) ** 2.0))
    batch = buffer.sample(100_000, beta=0.5)
    assert chi_square(batch["rewards"], np.arange(1, 51)) < CHI_SQUARE_LIMIT
    np.testing.assert_allclose(batch["weights"], (batch["rewards"] + 1) ** -0.5, rtol=1e-5)


@pytest.mark.parametrize("size", [500, 500_000])
def test_a_draw_at_either_end_of_the_total_finds_a_held_row(size):
    tree = SumTree(size)
    tree.set(np.arange(37, 137), np.random.default_rng(0).random(100) + 0.1)
    extremes = SimpleNamespace(random=lambda shape: np.tile([0, np.nextafter(1, 0)], (shape[0], 1)))
    assert tree.draw(2, extremes).tolist() == [37, 136]


def test_a_new_row_gets_the_largest_priority_with_the_exponent_applied_once():
    buffer, sampler = prioritized(8, exponent=0.5)
    buffer.add(**numbered([0, 1]))
    buffer.update_priorities([0, 1], [16.0, 9.0])
    buffer.add(**numbered([2]))
    assert sampler.priorities.weights().tolist() == [4, 3, 4]


def test_an_update_for_an_overwritten_row_is_dropped():
    buffer, sampler = prioritized(2, exponent=1.0)
    buffer.add(**numbered([0, 1]))
    pickle.loads(pickle.dumps(buffer)).add(**numbered([2]))
    buffer.update_priorities([0, 1], [50.0, 0.5])
    assert sampler.priorities.weights().tolist() == [0.5, 1]


def test_hindsight_goals_are_uniform_over_the_future_and_rewards_come_in_one_call():
    buffer, calls = ReplayBuffer(50, {"achieved_goal": 1, "desired_goal": 1}, 2, seed=0), []
    obs = {"achieved_goal": np.arange(50)[:, None], "desired_goal": np.full((50, 1), -1)}
    buffer.add(**numbered(range(50)) | {"obs": obs, "next_obs": obs}, env_ids=[0] * 50)

    def compute_reward(achieved, desired, infos):
        calls.append(len(infos))
        return np.zeros(len(achieved))

    batch = buffer.sample(500_000, hindsight=0.8, compute_reward=compute_reward)
    goals = batch["obs"]["desired_goal"][:, 0]
    assert calls == [(goals >= 0).sum()] == [400_000]
    assert chi_square(goals[(batch["serials"] == 0) & (goals >= 0)], np.ones(50)) < CHI_SQUARE_LIMIT
    assert (buffer[:]["obs"]["desired_goal"] == -1).all()


@pytest.mark.parametrize(
    ("sampler", "call", "named"),
    [
        ("prioritized", lambda b: b.sample_sequences(1, 1), "does not combine"),
        ("prioritized", lambda b: b.update_priorities([0], [np.nan]), "finite"),
        ("prioritized", lambda b: b.update_priorities([5], [1.0]), "serials"),
        ("uniform", lambda b: b.update_priorities([0], [1.0]), "no priorities"),
        ("uniform", lambda b: b.sample(1, n_step=3), "gamma is needed"),
        ("uniform", lambda b: b.sample(1, hindsight=0.5), "compute_reward"),
        ("uniform", lambda b: b.sample(4, hindsight=0.5, compute_reward=max), "achieved_goal"),
        ("uniform", lambda b: b.__setitem__(0, {"rewards": np.inf}), "not finite"),
        ("uniform", lambda b: b.__setitem__(0, np.zeros(3)), "flat vectors"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(sampler, call, named):
    buffer = ReplayBuffer(4, 3, 2, sampler=sampler)
    buffer.add(**numbered([1]))
    with pytest.raises(ValueError, match=named):
        call(buffer)
    assert buffer[0]["rewards"] == 1


def test_a_buffer_alone_can_be_traced():
    buffer = ReplayBuffer(4, 3, 2)
    with buffer.trace("trace.json"):
        buffer.add(**numbered([1]))
        buffer.sample(1)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event["ph"] == "X"]
    assert names == ["replay/add", "replay/sample_indices", "replay/sample"]
    assert "add" not in vars(buffer)


def test_compute_reward_runs_without_the_lock():
    buffer = ReplayBuffer(8, {"achieved_goal": 1, "desired_goal": 1}, 1)
    goals = dict.fromkeys(("achieved_goal", "desired_goal"), np.zeros((4, 1)))
    buffer.add(goals, np.zeros((4, 1)), np.ones(4), goals, np.zeros(4), np.zeros(4))

    def is_locked(achieved, desired, infos):
        return np.full(len(infos), ring_of(buffer).lock.is_held())

    assert not buffer.sample(4, hindsight=1, compute_reward=is_locked)["rewards"].any()
    with ring_of(buffer).lock:
        assert buffer.sample(4, hindsight=1, compute_reward=is_locked)["rewards"].all()


def test_flags_follow_a_new_goal_but_a_fall_stays_an_ending():
    buffer = ReplayBuffer(8, {"achieved_goal": 1, "desired_goal": 1}, 1, seed=0)
    # One episode passes 1 and 2 to end at its goal, 3. The other falls at 11, far from its own.
    reached, desired = np.c_[[1, 2, 3, 11]], np.c_[[3, 3, 3, 99]]
    obs, next_obs = ({"achieved_goal": x, "desired_goal": desired} for x in (reached - 1, reached))
    buffer.add(
        obs, np.zeros((4, 1)), np.zeros(4), next_obs, [0, 0, 1, 1], np.zeros(4), env_ids=[0] * 4
    )

    def outcomes(ends, **options):
        batch = buffer.sample(
            300,
            hindsight=1,
            compute_reward=lambda a, d, _: a == d,
            compute_terminated=ends,
            **options,
        )
        ended = 1 - bootstrap_mask(batch["dones"], batch["truncated"])
        columns = (batch["serials"], batch["obs"]["desired_goal"][:, 0], ended, batch["rewards"])
        discounts = batch.get("discounts", ended * 0)
        return set(zip(*(column.tolist() for column in (*columns, discounts)), strict=True))

    assert {one[:3] for one in outcomes(None) if one[2]} == {(2, 3, 1), (3, 11, 1)}
    assert {one[:3] for one in outcomes(lambda a, d, _: a == d) if one[2]} == {
        (0, 1, 1),
        (1, 2, 1),
        (2, 3, 1),
        (3, 11, 1),
    }
    assert {one[:3] for one in outcomes(lambda a, d, _: a > 99) if one[2]} == {
        (2, 3, 1),
        (3, 11, 1),
    }
    windows = {
        one[1:] for one in outcomes(lambda a, d, _: a == d, n_step=2, gamma=0.5) if one[0] == 0
    }
    assert windows == {(1, 1, 1, 0.5), (2, 1, 0.5, 0.25), (3, 0, 0, 0.25)}


def test_an_ending_at_the_old_goal_is_undone():
    buffer = ReplayBuffer(8, {"achieved_goal": 1, "desired_goal": 1}, 1)
    goals = {"achieved_goal": [[3.0]], "desired_goal": [[5.0]]}
    buffer.add(goals, [[0]], [1], goals, [1], [0])

    def two_short(achieved, desired, infos):
        return desired - achieved == 2

    batch = buffer.sample(1, hindsight=1, compute_reward=two_short, compute_terminated=two_short)
    assert (batch["dones"], batch["truncated"], batch["rewards"]) == (1, 1, 0)


def test_the_oldest_episode_may_go_on_after_all_its_rows_were_overwritten(monkeypatch):
    monkeypatch.setattr(np, "empty", np.zeros)  # as fresh pages are, which looks like episode 0
    buffer = ReplayBuffer(3, 3, 2)
    buffer.add(**numbered([0]), env_ids=[0])
    buffer.add(**numbered([1, 2, 3]), env_ids=[1, 1, 1])
    assert buffer.episode_ids() == [1]
    buffer.add(**numbered([4]), env_ids=[0])
    assert buffer.episode_ids() == [0, 1]
    assert buffer.episode(0)["rewards"].tolist() == [4]


def test_a_nested_batch_is_freed_as_soon_as_it_is_dropped():
    buffer, obs = ReplayBuffer(3, {"a": 1}, 1), {"a": np.zeros((1, 1))}
    buffer.add(obs, [[0]], [0], obs, [0], [0])
    part = weakref.ref(buffer.sample(2)["obs"]["a"])
    assert part() is None


def test_a_huge_n_step_costs_only_as_much_as_the_episodes_are_long():
    buffer = ReplayBuffer(9, 3, 2)
    buffer.add(**numbered([1, 1, 1], dones=[0, 0, 1]), env_ids=[0, 0, 0])
    batch = buffer.sample(64, n_step=10**12, gamma=0.5)
    assert set(batch["rewards"].tolist()) == {1, 1.5, 1.75}
