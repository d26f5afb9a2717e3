import os

import numpy as np
import pytest

from offpolicy.commands.main import main
from tests.envs import Scripted
from tests.helpers import small_words

HERE = "env.id=tests.offpolicy.commands.test_doctor"


@pytest.fixture(autouse=True)
def short_trial(monkeypatch):
    monkeypatch.setattr("offpolicy.training.trial.SPEED_SECONDS", 0.05)


def doctor(capsys, *words):
    status = main(["doctor", *small_words(*words)])
    shown = capsys.readouterr()
    assert os.listdir() == []
    return status, {line[:26].strip(): line[26:] for line in shown.out.splitlines()}, shown.err


def unseeded():
    return Scripted(observe=lambda t: np.random.default_rng().random(2))


def test_it_shows_the_spaces_speed_memory_and_seed_and_leaves_nothing(capsys):
    status, found, said = doctor(
        capsys, "env.id=tests.envs:Glimpse-v0", "env.critic_keys=state", "replay.path=live"
    )
    assert (status, said) == (0, "")
    assert (
        found["actor input"]
        == found["critics input"]
        == "state float32 (2,), flattened into 2 inputs"
    )
    assert (found["one seed"], found["replay"]) == ("repeats", "5,000 rows of 456 bytes")
    assert float(found["speed"].split()[0].replace(",", "")) > 0
    assert "MB" in found["run's memory"]
    assert found["run"] == "SAC on cpu in fp32, ready to train"
    assert doctor(capsys, f"{HERE}:unseeded")[1]["one seed"].startswith("does not repeat")


def test_it_gives_the_warnings_that_train_gives(capsys):
    words = (
        "algo.bc_weight=1",
        "train.total_steps=50",
        "precision=bf16",
        "env.id=tests.envs:Counter-v0",
        "env.kwargs={low: -100, high: 100}",
    )
    said = doctor(capsys, *words)[2].splitlines()
    assert main(["train", *small_words(*words)]) == 0
    assert said == [line for line in capsys.readouterr().err.splitlines() if "warning" in line]
    assert len(said) >= 3


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (
            "env.id=tests.collectors.shmem.test_vector_env:OneWorld env.num_envs=2",
            2,
            "disturb each other",
        ),
        ("eval.episodes=1 eval.max_steps=100", 0, "outlast eval.max_steps"),
        ("env.id=tests.envs:WrongShape", 2, "has the shape (1,)"),
        (
            "env.id=tests.envs:Counter-v0 env.kwargs.fault=raise env.kwargs.at=3",
            1,
            "the simulator broke",
        ),
        ("replay.hindsight=0.5", 2, "achieved_goal"),
        ("replay.capacity=1e14", 2, "would fit"),
    ],
)
def test_it_names_faults(words, status, message, capsys):
    found = doctor(capsys, *words.split())
    assert found[0] == status
    assert message in found[2]
