"""Whole runs on envs whose Q-values are known."""

import math

import numpy as np
import pytest
import torch

from collectors.envs.spaces import Spaces
from learners.actor_critic import State
from learners.networks.inputs import Features
from learners.settings import Settings
from offpolicy import load_policy, train
from offpolicy.algorithms import learner_class
from tests.helpers import SMALL, checkpoint, records, small_run

pytestmark = pytest.mark.slow
ALGORITHMS = ("sac", "td3", "discrete")


def stored_learner():
    content = checkpoint()
    spaces = Spaces.from_plain(content["spaces"])
    learner = learner_class(content["algo"])(spaces, Settings(**content["settings"]), "cpu")
    learner.load_state_dict(content["learner"])
    return learner


def learn(algo, kind, *settings, updates=400):
    """Returns Q(obs, action) of the first critic, for the actions -1 to 1."""
    small_run(
        "td3" if algo == "td3" else "sac",
        "env.id=tests.envs:Probe-v0",
        f"env.kwargs={{kind: {kind}, discrete: {algo == 'discrete'}}}",
        "algo={gamma: 0.9, lr: 5e-3, tau: 0.3, batch_size: 64, alpha: 0.01, hidden: [32, 32]}",
        "train.learning_starts=300",
        f"train.total_steps={300 + updates}",
        *settings,
    )
    learner = stored_learner()

    def q(obs, action=None):
        if action is None:
            action = float(np.sum(load_policy("run")(np.float32([obs]))))
        features = Features(torch.tensor([[float(obs)]]), [])
        action = [int(action > 0)] if learner.spaces.discrete else [[float(action)]]
        outputs = learner.critic(features, torch.tensor(action))
        return learner.values.q(outputs)[0, 0].item()

    return q


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("kind", "known"),
    [
        ("constant", {(0, None): 1}),
        ("observation", {(1, None): 1, (-1, None): -1}),
        ("delayed", {(1, None): 1, (-1, None): 0.9}),
        ("action", {(0, 1): 1, (0, -1): -1, (0, None): 1}),
        ("both", {(1, 1): 1, (1, -1): -1, (-1, 1): -1, (1, None): 1, (-1, None): 1}),
    ],
)
def test_known_q_values_are_learnt(algo, kind, known):
    q = learn(algo, kind)
    assert {point: q(*point) for point in known} == pytest.approx(known, abs=0.06)


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("kind", "value"), [("time limit", 10), ("five steps", 1 / (1 - 0.9 * 0.8))]
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(algo, kind, value):
    assert learn(algo, kind, updates=800)(0) == pytest.approx(value, abs=0.5)


@pytest.mark.parametrize("algo", ["sac", "discrete"])
def test_sacs_q_includes_the_entropy(algo):
    entropy = math.log(2)  # the most that one action in [-1, 1], or a choice of two, can have
    q = learn(algo, "time limit", "algo.alpha=0.5", updates=800)
    assert q(0) == pytest.approx((1 + 0.9 * 0.5 * entropy) / 0.1, abs=0.5)


def test_n_step_returns_and_priorities_keep_the_values():
    q = learn("td3", "time limit", "algo.n_step=3", "replay.sampler=prioritized")
    assert q(0) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(("algo", "target"), [("sac", -1.0), ("discrete", 0.3)])
def test_the_temperature_brings_the_entropy_to_its_target(algo, target):
    learn(algo, "action", "algo.alpha=auto", f"algo.target_entropy={target}", updates=1000)
    assert records()[-1]["train/entropy"] == pytest.approx(target, abs=0.15)


@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.parametrize(
    ("kind", "value"), [("time limit", 10), ("five steps", 1 / (1 - 0.9 * 0.8))]
)
def test_a_categorical_critic_learns_the_same_values(algo, kind, value):
    parts = "algo={atoms: 31, value_limit: 15, layer_norm: true, normalize_rewards: true}"
    assert learn(algo, kind, parts, "algo.pessimism=0.5")(0) == pytest.approx(value, abs=0.5)


def test_critics_that_are_normalised_by_batch_learn_the_same_values():
    q = learn("sac", "five steps", "algo.batch_norm=true")
    assert q(0) == pytest.approx(1 / (1 - 0.9 * 0.8), abs=0.5)


def test_normalised_rewards_change_the_values_and_not_the_logs():
    q = learn("td3", "time limit", "algo.gamma=0.5", "algo.normalize_rewards=true")
    assert q(0) == pytest.approx(10, abs=0.3)  # 2 without them
    assert (records()[-1]["rollout/ep_rew_mean"], records()[-1]["rollout/ep_len_mean"]) == (5, 5)


FAST = "fast", {"algo.hidden": "32,32", "algo.batch_size": 128, "env.num_envs": 1}
LONG = "train={learning_starts: 3000, total_steps: 3100, updates_per_step: 20}"


def test_sparse_rewards_keep_their_values_within_the_atoms(capsys):
    train(SMALL, *FAST, "env.id=tests.envs:RarelyPays", LONG, "algo.gamma=0.95", "algo.alpha=0")
    learner = stored_learner()
    states = learner.acting.inputs(torch.tensor([[1.0], [0.5]]))
    q = learner.q_values(State(states, states), torch.zeros(2, 1)).mean(0)
    assert (q / learner.values.normalizer.scale).tolist() == pytest.approx([20, 10], rel=0.15)
    assert records()[-1]["train/clipped_share"] < 0.01
    assert "warning" not in capsys.readouterr().err


def test_targets_beyond_the_atoms_are_logged_and_bring_one_warning(capsys):
    learn("td3", "time limit", "algo={atoms: 11, value_limit: 5}")
    assert records()[-1]["train/clipped_share"] > 0.9
    assert capsys.readouterr().err.count("algo.value_limit") == 1


@pytest.mark.parametrize("atoms", [48, None])
def test_a_run_recovers_from_one_huge_reward(atoms):
    train(SMALL, *FAST, "env.id=tests.envs:OneOutlier", LONG, f"algo.atoms={atoms}")
    assert load_policy("run")([1.0]) == pytest.approx([0.5], abs=0.15)
