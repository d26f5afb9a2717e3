"""Real tasks, learnt through the commands and examples that users run."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.learning import SMALL_GPU
from offpolicy import train
from tests.helpers import CUDA, ROOT, records

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("algo", "device"),
    [("sac", "cpu"), ("td3", "cpu"), pytest.param("sac", "cuda", marks=CUDA.marks)],
)
def test_pendulum_is_learnt_with_a_collector_process(algo, device):
    # A policy that has learnt nothing gets about -1,200.
    settings = ("train.stop_return=-300", "eval.every=1000", "eval.episodes=10", "compile=false")
    assert train(algo, "pendulum", f"device={device}", *settings).reason == "stop_return"


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_the_gpu_recipe_scaled_down_learns_pendulum(algo):
    limits = ("train.stop_return=-300", "eval.every=2000", "eval.episodes=10", "compile=false")
    summary = train(algo, *SMALL_GPU.split(), "train.total_steps=60000", *limits)
    assert summary.reason == "stop_return"  # most runs stop before 12,000 steps


def test_a_task_that_needs_pixels_is_learnt():
    settings = {
        "hidden": [64, 64],
        "batch_size": 32,
        "lr": 1e-3,
        "initial_alpha": 0.1,
        "image_shift": 1,
        "gamma": 0.5,
    }
    limits = (
        "train.stop_return=3.8",
        "train.total_steps=5000",
        "eval.every=250",
        "eval.episodes=30",
    )
    summary = train(
        {"algo": settings},
        "env.id=tests.envs:Spot-v0",
        "replay.capacity=5000",
        "compile=false",
        "threads=1",
        *limits,
    )
    assert summary.reason == "stop_return"
    assert records(summary.run_dir)[0]["eval/mean_reward"] < 2.6


def last_number(example, *words):
    command = [sys.executable, ROOT / "examples" / example, *words]
    return float(subprocess.check_output(command, text=True).split()[-1])


def test_the_ppo_example_learns():
    assert last_number("async_ppo.py", "70") > -600


def test_the_custom_env_example_learns():
    assert last_number("custom_env.py", "compile=false") > -8  # standing still gets about -30


def test_the_demonstrations_example_learns():
    assert (
        last_number("from_demonstrations.py", "compile=false") > 80
    )  # without the flag, 0 at most
    assert Path("car.onnx").exists()
