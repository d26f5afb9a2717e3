"""Tasks that must be learnt, through the presets and examples that users run.

pytest benchmarks
"""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.learning import SMALL_GPU
from offpolicy import train

ROOT = Path(__file__).parent.parent
OFTEN = ("eval.every=1000", "compile=false")
PENDULUM = ("train.stop_return=-300", *OFTEN)  # a policy that has learnt nothing gets -1,200
EXACT = ("train.stop_return=0.95", "eval.episodes=500", "eval.every=5000", "compile=false")
SPOT = (
    *("env.id=tests.envs:Spot-v0", "algo.hidden=64,64", "algo.batch_size=32", "algo.lr=1e-3"),
    *("algo.initial_alpha=0.1", "algo.image_shift=1", "algo.gamma=0.5", "replay.capacity=5000"),
    *("train.stop_return=3.8", "train.total_steps=5000", "eval.episodes=30", *OFTEN),
)
RUNS = {
    "td3": ("td3", "pendulum", *PENDULUM),
    "gpu": (*SMALL_GPU.split(), "train.total_steps=60000", *PENDULUM),
    "td3 gpu": ("td3", *SMALL_GPU.split(), "train.total_steps=60000", *PENDULUM),
    "ddpg": ("pendulum", "algo.name=examples.ddpg:DDPG", "algo.kwargs.actor_lr=2e-3", *PENDULUM),
    "cartpole": ("cartpole", "train.stop_return=475"),
    "pictures": SPOT,
    "a move and a choice": ("fast", "env.id=tests.action_envs:Grasp", *EXACT),
    "marked choices": (
        *("fast", "env.id=tests.action_envs:BoxGrasp", "env.discrete_actions={1: 3}", *EXACT),
    ),
    "six choices": ("fast", "env.id=tests.action_envs:Lock", *EXACT, "train.stop_return=0.995"),
    "envpool": ("fast", "halfcheetah", "env.library=envpool", "train.stop_return=5000"),
}


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.parametrize("name", RUNS)
def test_the_return_is_reached(name: str) -> None:
    assert train({"train.total_steps": 300_000}, *RUNS[name]).reason == "stop_return"


@pytest.mark.parametrize(
    ("command", "least"),
    [
        ("async_ppo.py 70", -600),
        ("custom_env.py compile=false", -8),  # standing still gets about -30
        ("from_demonstrations.py compile=false", 80),  # without the flag, 0 at most
    ],
)
def test_the_example_learns(command: str, least: float) -> None:
    script, *words = command.split()
    said = subprocess.check_output([sys.executable, ROOT / "examples" / script, *words], text=True)
    assert float(said.split()[-1]) > least
