import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from collectors.stages import clock
from collectors.stages.proposals import TimelyProposals
from collectors.support.machine import allowed_cpus
from offpolicy import ConfigError
from offpolicy.commands.main import main
from tests.helpers import (
    checkpoint,
    records,
    resume,
    small_run,
    small_words,
    stored_replay,
    wait_until,
)
from tests.robots import Arm, save_episodes

STATE = "env.actor_keys=agent_pos", "env.critic_keys=agent_pos"


def test_steps_keep_to_the_clock_and_a_late_one_is_logged_and_not_made_up_for(monkeypatch):
    now, starts = [100.0], []

    def sleep(seconds):
        now[0] += seconds

    class Slow(Arm):
        def step(self, action):
            starts.append(now[0] - 100)
            sleep(0.25 if len(starts) == 3 else 0.03)
            return *super().step(action)[:2], False, False, {}

    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=sleep))
    small_run(*STATE, "env.control_hz=10", "train.total_steps=5", make_env=Slow)
    assert starts == pytest.approx([0, 0.1, 0.2, 0.45, 0.55])
    assert records()[-1]["rollout/late_steps"] == pytest.approx(1 / 5)
    assert checkpoint()["robot"] == {"control_period": 0.1}


def test_a_slow_base_holds_up_no_step_and_its_past_actions_are_skipped():
    may_answer = threading.Semaphore(1)

    def plan(obs):
        may_answer.acquire()
        return 10 * obs + np.arange(4)

    proposals = TimelyProposals(plan, period=0.5)
    assert [proposals.next(step) for step in range(6)] == [0, 1, 2, 3, 3, 3]
    may_answer.release(9)
    wait_until(proposals._pending.done)
    assert proposals.next(6) == 42  # asked in step 4, two steps ago


def test_a_robot_with_demonstrations_makes_no_uniform_move():
    save_episodes("shown.npz")
    settings = "demos.path=shown.npz", "env.control_hz=5000", "train.total_steps=100"
    small_run(*STATE, *settings, make_env=(lambda env: lambda: env)(env := Arm()))
    assert len(env.applied) == 100 and np.std(env.applied) < 0.6


@pytest.mark.slow
def test_with_an_automatic_ratio_nobody_waits_for_a_slow_learner_and_no_debt_is_left():
    settings = "collectors.count=1", "env.control_hz=500", "train.updates_per_step=auto"
    heavy = "algo.hidden=1024,1024", "algo.batch_size=512", "train.total_steps=400"
    diary = Path("diary").absolute()
    result = small_run(*STATE, *settings, *heavy, make_env=lambda: Arm(diary))
    assert result.env_steps == 400 and 0 < result.updates < 300
    assert [one["step"] for one in records()] == list(range(50, 401, 50))
    assert diary.read_text().splitlines()[-1] == "close []"
    fixed = "train.updates_per_step=1", "train.total_steps=405"
    assert resume(*fixed, make_env=Arm).updates == result.updates + 5


@pytest.mark.slow
def test_a_fast_learner_keeps_to_the_bound(capfd):
    settings = "collectors.count=1", "env.control_hz=100", "train.updates_per_step=auto"
    result = small_run(*STATE, *settings, "train.max_updates_per_step=0.2", make_env=Arm)
    assert 0 < result.updates <= 10 and len(stored_replay()) == 150
    assert "time to raise train.max_updates_per_step" in capfd.readouterr().err


def test_an_automatic_ratio_needs_a_collector_of_its_own():
    with pytest.raises(ConfigError, match=r"collectors.count=1"):
        small_run("train.updates_per_step=auto")


def test_doctor_leaves_a_robot_at_rest():
    diary = Path("diary").absolute()
    words = small_words("env.id=tests.robots:Arm", f"env.kwargs.diary={diary}", "env.control_hz=10")
    assert main(["doctor", *words]) == 0
    assert set(diary.read_text().splitlines()) == {"close []"}


@pytest.mark.slow
@pytest.mark.skipif(len(allowed_cpus()) < 2, reason="it needs two cores")
def test_the_learner_keeps_off_one_core_until_the_run_ends():
    cpus, during = allowed_cpus(), []
    settings = "collectors.count=1", "env.control_hz=500", "train.total_steps=50"
    small_run(*STATE, *settings, make_env=Arm, on_metrics=lambda _: during.append(allowed_cpus()))
    assert (during[0], allowed_cpus()) == (cpus[:-1], cpus)


@pytest.mark.slow
@pytest.mark.skipif(len(allowed_cpus()) < 2, reason="it needs two cores")
def test_the_control_thread_alone_has_real_time_priority_where_that_is_allowed():
    class Noting(Arm):
        def step(self, action):
            thread = ThreadPoolExecutor().submit(os.sched_getscheduler, 0).result()
            note.write_text(f"{os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK} {thread}")
            return super().step(action)

    note = Path("note").absolute()
    settings = "collectors.count=1", "env.control_hz=500", "train.total_steps=20"
    small_run(*STATE, *settings, make_env=Noting)
    is_refused = subprocess.run(["chrt", "--fifo", "1", "true"]).returncode
    assert note.read_text() == f"{os.SCHED_OTHER if is_refused else os.SCHED_FIFO} {os.SCHED_OTHER}"
