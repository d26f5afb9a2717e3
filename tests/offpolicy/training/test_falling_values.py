"""Schedules for the step size and the exploration noise, in whole runs."""

import math

import pytest

from learners.optim import Adam
from offpolicy import ConfigError
from tests.helpers import records, resume, small_run, stored_replay


@pytest.fixture
def step_sizes(monkeypatch):
    """Those that TD3's optimisers are given, when each update also trains the actor."""
    seen, minimize = [], Adam.minimize
    monkeypatch.setattr(
        Adam, "minimize", lambda adam, loss, lr: seen.append(float(lr)) or minimize(adam, loss, lr)
    )
    return seen


def cosine(step, total):
    return 2e-4 + 8e-4 * (1 + math.cos(math.pi * step / total)) / 2


@pytest.mark.slow
@pytest.mark.parametrize("total", [200, 300])
def test_a_schedule_goes_on_after_a_resume_as_in_a_run_of_the_new_length(total, step_sizes):
    small_run(
        "td3", "algo={lr_schedule: cosine, final_lr: 2e-4, actor_lr: 5e-4, policy_delay: 1}",
        "collectors.max_lead=1", "train.total_steps=200", on_metrics=lambda now: now["step"] < 150,
    )  # fmt: skip
    assert step_sizes[::2] == pytest.approx([cosine(step, 200) for step in range(100, 150)])
    step_sizes.clear()
    resume(f"train.total_steps={total}")
    expected = [cosine(step, total) for step in range(150, total)]
    assert step_sizes[::2] == pytest.approx(expected)
    assert step_sizes[1::2] == pytest.approx([lr / 2 for lr in expected])
    assert records()[-1]["train/learning_rate"] == pytest.approx(sum(expected[-50:]) / 50)


@pytest.mark.parametrize("collectors", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("algo", "first"), [("td3", 0.2), ("sac", 1.0)])
@pytest.mark.slow
def test_exploration_noise_falls_to_its_final_value(algo, first, collectors):
    def run(name, *settings):
        small_run(
            algo, "env={id: 'tests.envs:Probe-v0', kwargs: {kind: constant}}", "algo.lr=1e-12",
            "algo.exploration_noise=0.2", "train={total_steps: 400, updates_per_step: 0.02}",
            "collectors.max_lead=1", f"collectors.count={collectors}", f"run_dir={name}", *settings,
        )  # fmt: skip
        actions = stored_replay(name)[:]["actions"][300:, 0].double()
        return (actions.atanh() if algo == "sac" else actions).std().item()

    falling = run("falling", "algo.noise_schedule=linear", f"algo.final_noise={first / 2}")
    assert falling / run("constant") == pytest.approx(1 - 350 / 800, abs=0.04)
    assert records("falling")[-1]["rollout/noise_factor"] == pytest.approx(0.54, abs=0.04)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{final_lr: 1e-5}", "set algo.lr_schedule"),
        ("{final_noise: 0.01}", "set algo.noise_schedule"),
        ("{final_lr: 0.1, lr_schedule: linear}", "would rise"),
        ("{noise_schedule: linear, exploration_noise: 0}", "no noise to lower"),
        ("{name: 'examples.ddpg:DDPG', lr_schedule: linear}", "set_progress"),
    ],
)
def test_a_schedule_that_would_do_nothing_or_harm_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        small_run(f"algo={settings}")
