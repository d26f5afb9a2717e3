import re
import time
from pathlib import Path

import pytest

from offpolicy import TrainingError
from tests.helpers import (
    small_run,
    stored_replay,
    summary,
)

COUNTER = "env.id=tests.envs:Counter-v0"


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_stays_behind")]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("constructor", r"collector [01] failed:\nTraceback.*no licence today"),
        ("raise", r"collector [01] failed:\nTraceback.*in _misbehave.*the simulator broke"),
        ("exit", r"collector [01] exited with exit code 9"),
        ("hang", r"collector [01] hung for over collectors.timeout \(1 s\).*time.sleep\(600\)"),
    ],
)
def test_a_failing_collector_is_named_and_the_run_saves_and_fails(fault, expected):
    with pytest.raises(TrainingError, match=re.compile(expected, re.DOTALL)):
        small_run(
            COUNTER, f"env.kwargs.fault={fault}", "collectors.count=2", "collectors.timeout=1"
        )
    assert summary()["status"] == "failed"
    assert fault == "constructor" or len(stored_replay()) == summary()["env_steps"] > 0


@pytest.mark.parametrize("fault", ["raise", "exit", "hang"])
def test_a_collector_is_replaced_with_a_fresh_seed(fault, capsys):
    kwargs = f"env.kwargs={{fault: {fault}, once: failed, diary: diary}}"
    result = small_run(COUNTER, kwargs, "collectors={count: 1, restarts: 1, timeout: 2}")
    assert (result.status, result.env_steps, result.updates) == ("finished", 150, 50)
    assert "restarting collector 0 (1 of" in capsys.readouterr().err
    assert len(set(re.findall(r"reset (\d+)", Path("diary").read_text()))) == 2
    rows = stored_replay()[:]
    assert rows["obs"][:, 0].long().equal(rows["steps"])


def test_a_death_is_noticed_during_an_endless_evaluation():
    endless = "eval={every: 10, episodes: 1, max_steps: 1e9, env_kwargs: {length: 1e9, at: 0}}"
    with pytest.raises(TrainingError, match="collector 0 exited with exit code 9"):
        small_run(COUNTER, "env.kwargs={fault: exit, delay: 0.01}", "collectors.count=1", endless)


def test_restarts_run_out(capsys):
    with pytest.raises(TrainingError, match="the simulator broke"):
        small_run(COUNTER, "env.kwargs={fault: raise, at: 5}", "collectors={count: 1, restarts: 2}")
    assert capsys.readouterr().err.count("restarting") == 2


def test_waiting_for_a_slow_learner_is_no_hang():
    result = small_run(
        "collectors={count: 1, timeout: 1, max_lead: 2}", on_metrics=lambda _: time.sleep(1.5)
    )
    assert result.status == "finished"
