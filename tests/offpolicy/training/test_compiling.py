"""Whole runs that compile their update, or fall back."""

import shutil
from pathlib import Path

import pytest
import torch

from learners.acceleration import cache
from learners.acceleration.aot import CompiledStep
from learners.sac import SAC
from tests.helpers import checkpoint, records, small_run
from tests.recordings import d4rl_arrays, write_npz


@pytest.fixture(autouse=True)
def every_run_repays_compiling(monkeypatch, tmp_path):
    monkeypatch.setattr("offpolicy.training.device.COMPILE_SECONDS", 0)
    monkeypatch.setenv("OFFPOLICY_CACHE", str(tmp_path / "cache"))


def is_compiled(run_dir, *settings):
    assert small_run("compile=auto", f"run_dir={run_dir}", *settings).updates == 50
    return records(run_dir)[-1]["time/compiled"]


@pytest.mark.slow
def test_a_run_uses_the_compiled_step_and_builds_a_damaged_one_again(monkeypatch, capsys):
    # One step must serve the offline batches, and the mixed ones after them.
    write_npz("demos.npz", d4rl_arrays(start=1))
    settings = ["env.id=tests.envs:Counter-v0", "demos.path=demos.npz", "algo.bc_weight=0.4"]
    settings += ["algo.n_step=2", "train.offline_updates=20", "train.total_steps=130"]
    assert not is_compiled("eager", *settings, "compile=false")
    monkeypatch.setattr(SAC, "step", None)  # the compiler's own process still has it
    assert is_compiled("cold", *settings)
    compiled, eager = checkpoint("cold")["policy"], checkpoint("eager")["policy"]
    torch.testing.assert_close(compiled, eager, atol=1e-3, rtol=1e-3)
    assert "compiling" in capsys.readouterr().err
    assert is_compiled("warm", *settings)
    assert "compiling" not in capsys.readouterr().err

    shutil.copytree("cache", "built")  # which spares a second real build
    monkeypatch.setattr(
        CompiledStep,
        "start_building",
        lambda step: shutil.copytree(Path("built", step._folder.name), step._folder),
    )
    (outputs,) = Path("cache").rglob("outputs")
    outputs.write_text("")
    assert is_compiled("damaged", *settings)
    assert "warning" not in capsys.readouterr().err
    assert outputs.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["compiler", "cache"])
def test_a_build_that_fails_gives_one_warning_and_the_run_goes_on(fault, monkeypatch, capsys):
    if fault == "compiler":
        monkeypatch.setenv("CXX", shutil.which("false"))
    else:
        Path("cache").touch()
    assert not is_compiled("run")
    assert capsys.readouterr().err.count("warning: the update cannot be compiled") == 1


def test_a_library_that_torch_cannot_load_is_passed_over(monkeypatch, capsys):
    def build_at_once(step):
        (folder := step._folder / "actor_True").mkdir(parents=True)
        (folder / "outputs").write_text("critic_loss")
        (folder / "step.so").write_text("for another torch")
        cache.seal(step._folder)

    monkeypatch.setattr(CompiledStep, "start_building", build_at_once)
    assert not is_compiled("run")
    assert "does not load" in capsys.readouterr().err
    assert not list(Path("cache").iterdir())


def test_without_a_compiler_auto_is_quiet_and_true_says_so(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert small_run("compile=auto", "algo.hidden=7").updates == 50
    assert "compil" not in capsys.readouterr().err
    assert small_run("compile=true", "algo.hidden=7", "run_dir=again").updates == 50
    assert "no C++ compiler" in capsys.readouterr().err
