"""An env cannot harm the process that holds it."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from collectors.support.isolation import EnvScope, seed_global_generators
from offpolicy import TrainingError
from tests.envs import Scripted
from tests.helpers import (
    VECTORIZATIONS,
    Command,
    checkpoint,
    small_run,
    small_words,
    stored_replay,
    summary,
)

HERE = "env.id=tests.collectors.support.test_isolation"


def drawing(t):
    return np.float32([np.random.rand() + random.random(), torch.rand(())])


def draws():
    return np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
def test_global_generators_are_seeded_for_the_env_and_the_callers_are_left_alone(vectorization):
    def rows(folder, *settings):
        shared = (f"env.vectorization={vectorization}", f"run_dir={folder}", "train.total_steps=60")
        small_run(*shared, *settings, make_env=partial(Scripted, observe=drawing))
        return stored_replay(folder)[:]["obs"]

    before = draws()
    first = rows("a")
    assert draws() == before
    assert first.equal(rows("b", "eval={episodes: 1, every: 20}"))
    assert not (first == rows("c", "seed=1")).any()


@pytest.mark.slow
def test_an_evaluation_that_reseeds_them_does_not_repeat_the_trainings_starts():
    class Reseeding(Scripted):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                np.random.seed(seed)
            return super().reset(seed=seed)

    settings = ("eval={episodes: 1, every: 10}", "collectors.max_lead=1")
    small_run(*settings, make_env=partial(Reseeding, observe=lambda t: np.random.rand(2)))
    assert len(stored_replay()[::10]["obs"].unique(dim=0)) == 15


def test_an_env_keeps_its_own_working_directory_and_the_run_its_folder(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "reward").write_text("3")

    def make():
        os.chdir(tmp_path / "assets")
        return Scripted(lambda _: {"reward": float(Path("reward").read_text())})

    result = small_run("eval.episodes=1", "checkpoint.every=50", make_env=make)
    assert (Path.cwd(), result.run_dir, result.eval_return) == (tmp_path, Path("run"), 30)
    assert os.listdir("assets") == ["reward"]
    assert checkpoint()["run"]["env_steps"] == 150


def test_an_env_that_exits_with_0_is_no_success():
    with pytest.raises(TrainingError, match="SystemExit: 0"):
        small_run(make_env=partial(Scripted, lambda now: sys.exit(0) if now["steps"] == 70 else {}))
    assert summary()["status"] == "failed"


class Rude(Scripted):
    """It takes the signals, prints in Python and natively, and forks."""

    def __init__(self):
        super().__init__()
        self.helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
        self.helper.start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)

    def reset(self, *, seed=None, options=None):
        print("reset", flush=True)
        os.system("echo native")
        if seed is not None and not (child := os.fork()):
            sys.exit(0)
        if seed is not None:
            os.waitpid(child, 0)
        return super().reset(seed=seed)

    def close(self):
        self.helper.terminate()
        self.helper.join()


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1])
def test_handlers_prints_and_forks_change_nothing(count):
    words = small_words(f"{HERE}:Rude", f"collectors.count={count}", "train.total_steps=1e6")
    with Command("train", *words, "eval={episodes: 1, every: 100}") as command:
        command.wait_for_step(200)
        command.process.terminate()
        assert command.finish() == 143, command.stderr
        assert command.process.stdout.read() == "run\n"
    assert "Traceback" not in command.stderr
    assert summary()["status"] == "interrupted"
    if not count:
        with Command("eval", "run", "--json") as command:
            assert command.finish() == 0
            assert json.loads(command.process.stdout.read())["mean_return"] == 10
        assert "native" in command.stderr


@pytest.mark.slow
def test_a_fork_that_outlives_a_killed_run_does_not_keep_its_folder():
    words = small_words(f"{HERE}:Rude", "train.total_steps=1e6", "checkpoint.every=100")
    with Command("train", *words) as command:
        command.wait_for_step(250)
        command.process.kill()
        command.process.wait()
        assert command.family()
        with Command("resume", "run", "train.total_steps=100") as again:
            assert again.finish() == 0, again.stderr


@pytest.mark.slow
def test_a_module_that_changes_directory_as_it_is_imported_does_so_for_its_envs_alone():
    Path("sim").mkdir()
    Path("sim/asset").touch()
    Path("moving.py").write_text(
        "import os\nfrom tests.envs import Counter\nos.chdir(os.path.dirname(__file__) + '/sim')\n"
        "def make():\n    open('asset').close()\n    return Counter()"
    )
    with Command(
        "train", *small_words("env.id=moving:make", "collectors.count=1", "eval.episodes=1")
    ) as command:
        assert command.finish() == 0, command.stderr
    assert (summary()["status"], os.listdir("sim")) == ("finished", ["asset"])


def test_a_gpus_generator_is_seeded_and_kept_apart_too(monkeypatch):
    monkeypatch.setattr(torch.cuda, "default_generators", (gpus := torch.Generator(),))
    training, evaluation, drawn = EnvScope(), EnvScope(), []
    with training:
        seed_global_generators(1)
    for _ in range(2):
        with evaluation:
            seed_global_generators(2)
        with training:
            drawn.append(torch.rand((), generator=gpus).item())
    assert drawn == torch.rand(2, generator=torch.Generator().manual_seed(1)).tolist()
