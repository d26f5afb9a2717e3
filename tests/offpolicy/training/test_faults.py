import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from learners.sac import SAC
from offpolicy import ConfigError, TrainingError, load_policy
from offpolicy.storage.run_folder import checkpoint_folders
from tests.envs import Sampled
from tests.helpers import (
    checkpoint,
    full_disk,
    records,
    segments_held,
    small_run,
    stored_replay,
    summary,
)

COUNTER = "env.id=tests.envs:Counter-v0"


pytestmark = pytest.mark.usefixtures("nothing_stays_behind")


@pytest.mark.slow
def test_a_finished_run_frees_its_shared_memory():
    before = segments_held()
    small_run("collectors.count=1", "log.trace=true")
    assert segments_held() <= before


@pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("fault", "field"),
    [("nan reward", "reward"), ("infinite obs", "observation"), ("huge obs", "observation")],
)
def test_a_value_that_is_not_finite_is_named_and_never_stored(fault, field, count):
    with pytest.raises(
        TrainingError, match=f"collector 0, env 0, step 37: the {field} is not finite"
    ):
        small_run(
            COUNTER, f"env.kwargs={{fault: {fault}, at: 37}}", f"collectors.count={count}",
            "train.learning_starts=10", "algo.normalize_obs=true", "collectors.restarts=3",
            "collectors.max_lead=4",
        )  # fmt: skip
    assert 30 < len(stored_replay()) < 37
    assert checkpoint()["policy"]["inputs.normalizer.scale"].isfinite().all()
    assert summary()["status"] == "failed"


def test_a_nan_loss_stops_the_run_and_the_last_good_checkpoint_stays(monkeypatch):
    step = SAC.step

    def poisoned(learner, batch, train_actor):
        factor = np.nan if learner.updates == 20 else 1
        return step(learner, batch | {"rewards": batch["rewards"] * factor}, train_actor)

    monkeypatch.setattr(SAC, "step", poisoned)
    with pytest.raises(TrainingError, match=r"critic_loss is not finite \(nan\) at update 20"):
        small_run("checkpoint.every=110")
    assert checkpoint()["learner"]["_extra_state"]["updates"] == 10
    assert np.isfinite(load_policy("run")(np.zeros(3)))


def test_running_out_of_memory_inside_an_update_leaves_the_last_good_checkpoint(monkeypatch):
    step = SAC.step

    def exhausted(learner, batch, train_actor):
        metrics = step(learner, batch, train_actor and learner.updates < 20)
        if learner.updates == 20:
            raise torch.OutOfMemoryError
        return metrics

    monkeypatch.setattr(SAC, "step", exhausted)
    with pytest.raises(TrainingError, match=r"Lower algo\.batch_size"):
        small_run("checkpoint.every=110")
    state = checkpoint()["learner"]
    assert state["critic_optimizer.steps"] == state["actor_optimizer.steps"] == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "status"),
    [("train.stop_return=3", "finished"), ("train.max_seconds=2", "interrupted")],
)
def test_limits_stop_a_run_cleanly(limit, status):
    result = small_run(
        COUNTER,
        limit,
        "train.total_steps=1e7",
        "eval.episodes=1",
        "eval.every=120",
        "checkpoint.replay=false",
    )
    assert (result.status, result.reason) == (
        status,
        limit.partition("=")[0].removeprefix("train."),
    )
    assert checkpoint()["run"]["env_steps"] == summary()["env_steps"] == result.env_steps


def test_on_metrics_can_stop_a_run_and_its_exception_reaches_the_caller():
    assert small_run(on_metrics=lambda record: record["step"] < 100).reason == "on_metrics"
    with pytest.raises(ZeroDivisionError):
        small_run("resume=true", on_metrics=lambda record: 1 / 0)
    assert checkpoint()["run"]["env_steps"] == 150


def test_a_replay_beyond_the_containers_memory_is_refused_with_a_capacity_that_fits(monkeypatch):
    Path("memory.max").write_text(str(8 * 10**9))
    monkeypatch.setattr("collectors.support.machine.CGROUP_ROOT", Path())
    make_env = partial(Sampled, spaces.Box(0, 255, (3, 84, 84), np.uint8))
    with pytest.raises(ConfigError, match=r"about 42\.\d GB") as caught:
        small_run("replay.capacity=1e6", make_env=make_env)
    fitting = int(re.search(r"replay.capacity=(\d+) would fit", str(caught.value))[1])
    assert 0 < fitting * 2 * 3 * 84 * 84 < 8e9


def test_checkpoints_beyond_the_disk_are_refused(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=2_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ConfigError, match=r"2\.0 MB free.*replay.capacity=\d+ would fit"):
        small_run("replay.capacity=1e6", "train.total_steps=1e6")


@pytest.mark.slow
def test_a_full_disk_keeps_the_earlier_checkpoint_and_says_so(capsys):
    small_run("replay.capacity=250")  # the limit binds shared memory too
    earlier = checkpoint_folders(Path("run"))
    with full_disk(20_000), pytest.raises(TrainingError, match="earlier checkpoint is kept"):
        small_run(
            "resume=true", "train.total_steps=250", "checkpoint.every=200", "replay.capacity=250"
        )
    assert "Training goes on" in capsys.readouterr().err
    assert records()[-1]["step"] == 250
    assert list(Path("run/checkpoints").iterdir()) == earlier
    assert small_run("resume=true", "train.total_steps=250").updates == 150
