import json
import os
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from offpolicy import load_policy
from offpolicy.commands.main import main
from offpolicy.config.sources import presets
from tests.helpers import ROOT, Command, checkpoint, small_run, small_words, summary

UNGUARDED_SCRIPT = """
import multiprocessing, os, sys
import gymnasium as gym
import numpy as np
import offpolicy

multiprocessing.set_start_method("fork")
print("script ran")

class Mine(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        light = os.environ["OMP_NUM_THREADS"] == "1" and "torch" not in sys.modules
        return action, float(light), True, False, {}

def main():
    gym.register("Mine-v0", Mine)
    for options in ({}, {"make_env": lambda: Mine()}):
        run = {"run_dir": f"run{len(options)}"}
        words = [word for word in sys.argv[1:] if not word.startswith("run_dir")]
        show = lambda record: print(record["rollout/ep_rew_mean"])
        offpolicy.train(run, *words, on_metrics=show, **options)

main()
"""


@pytest.mark.slow
def test_train_then_eval_then_the_stored_config_again(capsys):
    assert main(["train", *small_words("run_dir=null", "seed=4")]) == 0
    run_dir = capsys.readouterr().out.strip()
    assert run_dir.startswith("runs/Pendulum-v1__sac__4__")
    assert summary(run_dir).keys() >= {"status", "episodes", "seconds", "eval_return", "versions"}
    assert "run_dir" not in Path(run_dir, "config.yaml").read_text()

    assert main(["eval", run_dir, "--episodes", "3", "env.max_episode_steps=9", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.keys() == {"mean_return", "std_return", "mean_length", "episodes"}
    assert (result["mean_length"], result["episodes"]) == (9, 3)

    assert main(["train", f"{run_dir}/config.yaml", "run_dir=again"]) == 0
    weights = "network.mlp.layers.0.weight"
    assert checkpoint("again")["policy"][weights].equal(checkpoint(run_dir)["policy"][weights])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("train", "env.id is not set"),
        ("train pendulum algo.gama=0.9", "did you mean gamma"),
        ("train pendulum --total-timesteps 1000", "type train.total_steps=1000"),
        ("train pendulum --seed=3", "type seed=3"),
        ("train Pendulum-v1", "type env.id=Pendulum-v1"),
        ("train env.id=Pendulm-v1", "did you mean Pendulum-v1"),
        ("train pendulum replay.path=run/config.yaml", "exists"),
        ("train pendulum run_dir=run/config.yaml", "cannot be written"),
        ("train pendulum init_from=nowhere", "no run's folder"),
        ("config missing.yaml", "there is no file"),
        ("resume nowhere", "no run's folder"),
        ("eval run --best", "has not been evaluated"),
        ("eval run env.id=CartPole-v1", "the policy has"),
    ],
)
def test_bad_input_ends_with_status_2_and_a_remedy(words, expected, capsys):
    small_run("train.total_steps=1")
    assert main(words.split()) == 2
    assert expected in capsys.readouterr().err.splitlines()[-1]
    assert list(Path().iterdir()) == [Path("run")]


def test_doctor_checks_each_backend_and_can_fail(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    assert "transfer resident, cpu    ok" in capsys.readouterr().out
    monkeypatch.setattr("offpolicy.transfer.resident.Mirror.catch_up", lambda self: None)
    assert main(["doctor"]) == 1


@pytest.mark.parametrize("words", ["--help", "config td3 pendulum", "config --list"])
def test_help_and_config_import_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "offpolicy", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout
    assert "argparse" in done.stderr
    assert " torch" not in done.stderr


@pytest.mark.slow
def test_a_script_with_no_guard_trains_on_its_own_envs():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    words = small_words("env.id=Mine-v0", "collectors.count=2", "log.every=1000")
    with Command(*words, python=["script.py"]) as command:
        assert command.finish() == 0, command.stderr
        assert command.process.stdout.read().splitlines() == ["script ran", "1.0", "1.0"]


@pytest.mark.slow
def test_a_module_in_the_working_directory_is_found_and_not_needed_to_act():
    Path("my_sim.py").write_text(
        "import gymnasium\ngymnasium.register('Sim-v0', 'tests.envs:Counter')"
    )
    words = small_words("env.id=my_sim:Sim-v0", "collectors.count=1")
    with Command("train", *words, python=("-P", "-m", "offpolicy")) as command:
        assert command.finish() == 0, command.stderr
    Path("my_sim.py").unlink()
    assert load_policy("run")([1.0]).dtype == "float64"


@pytest.mark.slow
def test_a_terminal_gets_one_live_line():
    near, far = pty.openpty()
    command = [sys.executable, "-m", "offpolicy", "train", *small_words("train.total_steps=1000")]
    with subprocess.Popen(
        command, stderr=far, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(far)
        shown = b""
        while b"finished at" not in shown:
            shown += os.read(near, 4096)
    os.close(near)
    assert shown.count(b" left") > 1
    assert shown.count(b"\n") <= 4


@pytest.mark.slow
def test_the_wheel_holds_the_presets_and_claims_no_other_name():
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")
    assert {path.name for path in Path("site").iterdir() if "." not in path.name} == {
        "offpolicy",
        "collectors",
        "learners",
    }
    command = [sys.executable, "-m", "offpolicy", "config", "--list"]
    listed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "site"}, text=True)
    assert [line.split()[0] for line in listed.splitlines()] == list(presets())


def test_text_that_is_not_ascii_is_printed_under_an_ascii_locale():
    Path("c.yaml").write_bytes("env: {kwargs: {who: Zo\u00eb}}".encode())
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = subprocess.check_output(
        [sys.executable, "-m", "offpolicy", "config", "c.yaml"], env=env
    )
    assert "Zo\u00eb".encode() in shown


@pytest.mark.parametrize("file", ["learners/__init__.py", "collectors.py", "learners/mine.py"])
def test_a_users_module_that_hides_one_of_ours_is_named(file):
    Path("learners").mkdir()
    Path(file).touch()
    command = [sys.executable, "-c", "from offpolicy import train"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert said == "" if "mine" in file else f"{file} hides offpolicy's own package" in said
