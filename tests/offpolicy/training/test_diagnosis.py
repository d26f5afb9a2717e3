"""A run that does not learn says why."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.envs.adapter import Transitions
from collectors.evaluation import Discounting
from learners.diagnostics import health
from offpolicy import SAC, TD3
from offpolicy.commands.main import main
from tests.helpers import records, small_run, small_words
from tests.learners.common import make_batch, make_learner


class Paying(gym.Env):
    """1 in each of 5 steps, so with a discount of a half, each state is worth 2."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"height": self.steps, "landed": self.steps == 5, "success": False}
        return np.zeros(1, np.float32), 1.0, False, self.steps == 5, info


class Boasting(SAC):
    def compute_target(self, batch, state, next_state):
        return super().compute_target(batch, state, next_state) + 5


class Pushing(TD3):
    def compute_actor_loss(self, batch, state, next_state):
        return -self.actor(state.actor).mean(), {}


def paid_run(*more):
    quick = ("algo.gamma=0.5", "algo.lr=0.03", "algo.tau=0.5", "train.total_steps=250")
    small_run(*quick, "eval.episodes=2", *more, make_env=Paying)
    return records()[-1]


@pytest.mark.parametrize(
    "settings",
    [("algo.alpha=1",), ("algo.normalize_rewards=true", "env.history=2", "algo.alpha=0")],
)
def test_right_critics_have_no_bias_whatever_entropy_and_scale_they_hold(settings, capsys):
    assert abs(paid_run(*settings)["eval/q_bias"]) < 0.2
    assert "q_bias" not in capsys.readouterr().err


def test_values_far_from_the_returns_are_named_at_the_end(capsys):
    assert paid_run(f"algo.name={__name__}:Boasting")["eval/q_bias"] == pytest.approx(10, abs=1)
    assert "but the policy earns 2 (eval/q_bias). Try algo.layer_norm" in capsys.readouterr().err


def test_saturated_actions_are_named_at_the_end(capsys):
    assert paid_run(f"algo.name={__name__}:Pushing")["train/saturated_actions"] == 1
    assert "algo.saturation_penalty" in capsys.readouterr().err


def test_evaluations_log_info_keys_and_the_named_success():
    last = paid_run("log.info_keys=height", "log.success_key=landed", "train.total_steps=120")
    assert (last["eval/height"], last["eval/success_rate"], last["rollout/success_rate"]) == (
        3,
        1,
        1,
    )


def test_a_return_goes_on_after_a_time_limit_but_not_after_a_termination():
    discounting, playing = Discounting(2, 0.5), np.ones(2, bool)
    for terminated in ([False, False], [False, True]):
        step = Transitions(None, {}, np.full(2, 3.0), np.array(terminated), None, None, None)
        discounting.add(step, playing)
    assert discounting.totals().tolist() == [[6, 2], [4.5, 1.5]]


def test_the_figures_are_those_of_the_networks_and_change_nothing():
    learner, twin = (make_learner("sac", lr=1e-9, batch_norm=True) for _ in range(2))
    batch = make_batch(learner, rows=64)
    with torch.no_grad():
        for one in (learner, twin):
            one.actor.mlp.layers[0].bias[:] = 10
            one.actor.mlp.layers[1].bias[:] = torch.arange(16) % 2 * -200.0 + 100
    twin.begin_update()
    given = (noisy := twin.with_noise(batch)), *twin.states(noisy)
    loss, _ = twin.compute_critic_loss(*given, twin.compute_target(*given).detach())
    gradients = torch.autograd.grad(loss, list(twin.critic.parameters()))
    learner.update(batch)
    before = {name: tensor.clone() for name, tensor in learner.tensors().items()}
    figures = health(learner, batch)
    torch.testing.assert_close(learner.tensors(), before, atol=0, rtol=0)
    norm = float(torch.cat([one.flatten() for one in gradients]).norm())
    assert figures["critic_grad_norm"] == pytest.approx(norm, rel=1e-3)
    assert 8 / 96 <= figures["dormant_units"] < 0.5  # the actor has 32 units, and the critics 64


@pytest.mark.slow
def test_the_doctor_shows_each_inputs_range(capsys):
    assert main(["doctor", *small_words("env.id=tests.action_envs:Grasp")]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "range of obs.tool [0] 0 to 2" in shown
    assert "actions move [-1 to 1], tool [3 values from 0 to 2]" in shown
