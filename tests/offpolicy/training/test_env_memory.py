import gymnasium as gym
import numpy as np
import pytest

from offpolicy import ConfigError
from offpolicy.commands.main import main
from tests.helpers import VECTORIZATIONS, small_run, small_words


def heavy():
    env = gym.make("Pendulum-v1")
    env.unwrapped.ballast = np.ones(40_000_000, np.uint8)
    return env


@pytest.fixture
def machine_with(monkeypatch):
    def pretend(available):
        monkeypatch.setattr("offpolicy.collection.env_setup.available_memory", lambda: available)

    return pretend


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
def test_envs_that_cannot_fit_are_refused_after_the_first_few(vectorization, machine_with):
    machine_with(400_000_000)
    settings = f"env.vectorization={vectorization}", "env.num_envs=20"
    workers = ["env.workers=2"] * (vectorization == "shmem")
    with pytest.raises(ConfigError, match=r"each env takes 4\d.\d MB.* run's 20,.*num_envs=[45] "):
        small_run(*settings, *workers, make_env=heavy)


def test_the_envs_of_evaluation_count_against_the_rest_of_the_run(machine_with):
    machine_with(400_000_000)
    small_run("env.num_envs=3", "train.total_steps=10", make_env=heavy)
    with pytest.raises(ConfigError, match="available beside the envs"):
        small_run("env.num_envs=3", "eval.episodes=3", "run_dir=other", make_env=heavy)


@pytest.mark.slow
def test_a_pool_too_large_for_any_machine_is_never_built(capsys):
    words = small_words("env.id=Go1JoystickFlatTerrain-v1", "env.library=envpool")
    assert main(["doctor", *words, "env.num_envs=500000", "replay.capacity=1e6"]) == 2
    assert "each env takes" in capsys.readouterr().err
