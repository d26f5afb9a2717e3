import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from offpolicy import ConfigError
from offpolicy.commands.main import main
from offpolicy.config.loading import load
from offpolicy.experiments.grid import default_folder, points, split_values
from tests.helpers import SMALL, Command, records, summary

BASE = [f"{key}={value}" for key, value in SMALL.items() if key != "run_dir"]


def grid(*overs, sources=("pendulum",)):
    return points(sources, overs, Path("out"))


def sweep_words(*words):
    return ["sweep", *BASE, "--out", "out", *words]


def test_the_grid_is_the_product_of_presets_and_keys():
    found = grid("preset=sac,td3", "preset=hopper,ant", "algo.hidden=[8,8],[4]", "seed=1,2")
    assert len({point.name for point in found}) == 16
    assert [point.config.seed for point in found[:3]] == [1, 2, 1]
    last = found[-1].config
    assert (last.algo.name, last.algo.policy_delay, last.env.id) == ("td3", 2, "Ant-v5")
    assert last.algo.hidden == [4]
    assert [point.name for point in grid("preset=td3", "seed=1")] == ["td3__seed=1"]


def test_commas_inside_brackets_and_quotes_do_not_split():
    assert split_values("[1,2], {a: [3,4]},'x,y',5") == ["[1,2]", "{a: [3,4]}", "'x,y'", "5"]


def test_a_file_can_hold_the_grid_and_the_command_line_changes_it():
    Path("grids").mkdir()
    Path("grids/small.yaml").write_text("algo.batch_size: 8")
    Path("grids/g.yaml").write_text(
        "extends: pendulum\nsweep:\n  preset: [td3, small.yaml]\n  algo: {lr: [1e-3, '3e-4']}\n"
        "  seed: [1, 2, 3]\n"
    )
    found = grid(sources=["grids/g.yaml"])
    assert len(found) == 12
    assert (found[-1].config.algo.lr, found[-1].config.algo.batch_size) == (3e-4, 8)
    assert len(grid("seed=7", sources=["grids/g.yaml", "algo.lr=0.1"])) == 2
    with pytest.raises(ConfigError, match=r"g.yaml:3: .*offpolicy sweep"):
        load(["grids/g.yaml"])


def test_values_never_lead_out_of_the_folder_or_into_one_another():
    found = grid("env.kwargs.name=../../x,a/b,a-b,$(x) y," + "long" * 100)
    assert {point.folder.parent for point in found} == {Path("out")}
    assert len({point.name for point in found}) == 5
    assert max(len(point.name) for point in found) < 200


def test_the_default_folder_is_found_again_only_by_the_same_sources():
    assert default_folder(["pendulum"]) == default_folder(["pendulum"])
    assert default_folder(["pendulum"]) != default_folder(["pendulum", "algo.lr=1"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "nothing to sweep"),
        ("--over seed", "key=a,b,c"),
        ("--over seed=1,,2", "key=a,b,c"),
        ("--over seed=1 seed=2", "twice"),
        ("--over algo.lr=1e-3,0.001", "the same settings"),
        ("--over algo.gamma=0.9,2", "between 0 and 1"),
        ("--over algo.gama=0.9", "did you mean gamma"),
        ("--over preset=sac,td4", "did you mean td3"),
        ("--over env.id=Pendulum-v1,Pendulum-v9", "not registered"),
        ("run_dir=x --over seed=1,2", "--out"),
        ("replay.path=rows --over seed=1,2", "share replay.path"),
        ("--over seed=1,2 --index 2", "0 to 1"),
        pytest.param(
            "env.id=CartPole-v1 --over preset=sac,td3", "td3: algo.name", marks=pytest.mark.slow
        ),
        pytest.param("--over env.kwargs.gravity=1", "env.kwargs", marks=pytest.mark.slow),
    ],
)
def test_every_point_is_checked_before_any_starts(words, message, capsys):
    assert main(sweep_words(*words.split())) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_an_index_runs_one_point_and_other_settings_cannot_pass_for_it(capsys):
    words = sweep_words("--over", "seed=5,6")
    assert main([*words, "--list"]) == 0
    assert capsys.readouterr().out == "0 out/seed=5\n1 out/seed=6\n"
    assert main([*words, "--index", "1"]) == 0
    assert os.listdir("out") == ["seed=6"]
    assert summary("out/seed=6")["updates"] == 50
    assert main([*words, "--index", "1", "train.total_steps=160"]) == 0
    assert summary("out/seed=6")["updates"] == 60
    assert main([*words, "--index", "1", "algo.tau=0.5"]) == 2
    assert "algo.tau=0.005, and this sweep has 0.5" in capsys.readouterr().err


@pytest.mark.slow
def test_a_failed_run_sets_the_status_and_stops_no_other():
    faults = ["env.id=tests.envs:Counter-v0", "--over", "env.kwargs.fault=exit,raise,none"]
    with Command(*sweep_words(*faults, "--jobs", "2")) as command:
        assert command.finish() == 1
    assert "exit code 9" in command.stderr
    assert "the simulator broke" in command.stderr
    assert "2 of 3 runs failed" in command.stderr
    assert summary("out/env.kwargs.fault=none")["status"] == "finished"
    assert "Traceback" in Path("out/env.kwargs.fault=raise/log.txt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_same_command_skips_finished_runs_and_resumes_the_rest(number):
    slow = ["env.id=tests.envs:Counter-v0", "train.total_steps=300"]
    words = sweep_words(*slow, "--over", "env.kwargs.delay=0,0.01", "--jobs", "1")
    first, second = "out/env.kwargs.delay=0", "out/env.kwargs.delay=0.01"
    with Command(*words) as command:
        command.wait_for_step(50, second)
        if number == signal.SIGINT:
            command.signal_group()
        else:
            command.process.terminate()
        assert command.finish() == 128 + number
    assert (summary(first)["status"], summary(second)["status"]) == ("finished", "interrupted")
    untouched = Path(first, "summary.json").stat().st_mtime_ns

    terminal, far_end = pty.openpty()
    again = subprocess.Popen([sys.executable, "-m", "offpolicy", *words], stderr=far_end)
    os.close(far_end)
    shown = b""
    with pytest.raises(OSError):  # the terminal's other end has closed
        while True:
            shown += os.read(terminal, 4096)
    assert again.wait() == 0
    assert b"0/1 runs" in shown
    assert Path(first, "summary.json").stat().st_mtime_ns == untouched
    assert "resuming from" in Path(second, "log.txt").read_text()
    assert (records(second)[-1]["step"], summary(second)["updates"]) == (300, 200)
