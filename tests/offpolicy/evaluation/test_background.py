import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from offpolicy import ConfigError, TrainingError, load_policy
from offpolicy.config.loading import load
from offpolicy.config.modes import Mode
from tests.helpers import (
    Command,
    checkpoint,
    records,
    resume,
    small_run,
    small_words,
    summary,
    wait_until,
)

GATED = "env.id=tests.envs:Gated"
BESIDE = ("eval.background=true", "eval.episodes=1", "eval.every=200", "train.total_steps=600")


def scores():
    return {one["step"]: one["eval/mean_reward"] for one in records() if "eval/mean_reward" in one}


def scores_of(run_dir):
    return {one["step"]: one.get("eval/mean_reward") for one in records(run_dir)}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], True),
        (["collectors.count=0"], False),
        (["collectors.count=0", "eval.background=true"], True),
        (["eval.background=false"], False),
        (["eval.every=0"], False),
        (["eval.episodes=0", "eval.background=true"], False),
        (["env.single_instance=true"], False),
    ],
)
def test_auto_takes_the_background_where_there_is_learning_to_overlap(words, expected, monkeypatch):
    monkeypatch.setattr("offpolicy.config.modes.usable_cores", lambda: 2)
    assert Mode.of(load(["pendulum", *words])).evaluates_in_background is expected


def test_a_single_instance_cannot_be_played_in_the_background():
    with pytest.raises(ConfigError, match=r"eval\.background needs another"):
        load(["pendulum", "env.single_instance=true", "eval.background=true"])


@pytest.mark.slow
def test_an_inline_run_has_the_same_weights_records_and_best_policy_either_way():
    seen = []
    small_run(*BESIDE, "eval.max_steps=20", on_metrics=seen.append)
    small_run(*BESIDE, "eval.max_steps=20", "eval.background=false", "run_dir=plain")
    assert list(scores()) == [200, 400, 600]
    assert scores_of("run") == scores_of("plain")
    assert [one["step"] for one in seen] == list(scores_of("run")) == list(range(50, 601, 50))
    torch.testing.assert_close(
        checkpoint()["policy"], checkpoint("plain")["policy"], rtol=0, atol=0
    )
    best = [checkpoint(f"{run}/checkpoints/best.pt")["policy"] for run in ("run", "plain")]
    torch.testing.assert_close(*best, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop_return", "on_metrics"])
def test_a_run_that_stops_on_a_return_gives_the_policy_that_earned_it(how):
    words = [GATED, *BESIDE, "collectors.count=1", "eval.env_kwargs.delay=0.5", "algo.lr=0.003"]
    if how == "stop_return":
        result = small_run(*words, "train.stop_return=-1")
    else:
        result = small_run(*words, on_metrics=lambda record: "eval/mean_reward" not in record)
    assert (result.reason, list(scores())) == (how, [200])
    assert result.updates > 100  # the learner went on
    assert load_policy("run")(np.ones(1))[0] == pytest.approx(result.eval_return, abs=1e-6)
    stored, weight = checkpoint(), "network.mlp.layers.0.weight"
    assert not stored["policy"][weight].equal(stored["learner"][f"acting.{weight}"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "resumed"),
    [(signal.SIGTERM, "eval.background=false"), (signal.SIGKILL, "eval.background=true")],
)
def test_a_pending_evaluation_survives_a_resume(number, resumed):
    words = (GATED, *BESIDE, "eval.env_kwargs.gated=true", "checkpoint.every=300")
    with Command("train", *small_words(*words)) as command:
        wait_until(lambda: Path("run/.saved").exists())
        assert records()[-1]["step"] == 150
        command.signal_group(number)
        command.process.wait(60)
    if number == signal.SIGTERM:  # the records that waited are there to be read meanwhile
        assert (summary()["status"], scores()) == ("interrupted", {})
        assert records()[-1]["step"] >= 300
    Path("open").touch()
    resume(resumed)
    small_run(*words, "eval.background=false", "run_dir=plain")
    steps = [one["step"] for one in records()]
    assert steps == sorted(set(steps) | set(range(50, 601, 50)))
    assert list(scores()) == [200, 400, 600]
    assert scores()[200] == scores_of("plain")[200]


@pytest.mark.slow
def test_a_hanging_evaluation_times_out_and_loses_nothing(nothing_stays_behind):
    with pytest.raises(TrainingError, match=r"(?s)evaluation hung .*timeout \(1 s\).* in step"):
        small_run(GATED, *BESIDE, "eval.env_kwargs.gated=true", "collectors.timeout=1")
    assert checkpoint()["run"]["pending"]["step"] == 200
    assert resume("eval.episodes=0").status == "finished"
    assert [one["step"] for one in records()].count(200) == 1


@pytest.mark.slow
def test_an_evaluation_whose_process_dies_is_played_again(capsys):
    fault = {"eval": {"env_kwargs": {"fault": "exit", "at": 2, "once": "died"}}}
    small_run(*BESIDE, "env.id=tests.envs:Counter-v0", "collectors.restarts=1", fault)
    assert scores() == {200: 3, 400: 3, 600: 3}
    assert "exit code 9\nrestarting evaluation" in capsys.readouterr().err


@pytest.mark.slow
def test_a_mistake_in_the_evaluation_env_shows_before_training(nothing_stays_behind):
    with pytest.raises(ConfigError, match="the env that should run it"):
        small_run(*BESIDE, "env.id=tests.envs:Counter-v0", "eval.env_kwargs.high=2")
    assert not Path("run").exists()
