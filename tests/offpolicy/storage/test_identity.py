"""A run knows what it is, and nothing is erased on a guess."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from offpolicy import ConfigError, TrainingError, load_policy
from offpolicy.commands.main import main
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import ROOT, checkpoint, records, resume, small_run, summary

COUNTER = "env.id=tests.envs:Counter-v0"


def moon():
    return gym.make("Pendulum-v1", g=1.6)


def contents():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def edit(old, new):
    text = Path("run/config.yaml").read_text()
    assert old in text
    Path("run/config.yaml").write_text(text.replace(old, new, 1))


@pytest.mark.slow
def test_a_run_from_make_env_is_never_taken_for_its_presets_env(capsys):
    small_run(make_env=moon)
    for words in (["eval", "run"], ["resume", "run"], ["resume", "run", "env.id=Pendulum-v1"]):
        assert main(words) == 2
        assert "make_env=" in capsys.readouterr().err
    assert main(["eval", "run", "env.id=Pendulum-v1", "--episodes", "1"]) == 0
    assert small_run("resume=true", "train.total_steps=160", make_env=moon).updates == 60
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_make_env_in_place_of_a_stored_id_brings_a_warning(capsys):
    small_run()
    small_run("resume=true", "train.total_steps=160", make_env=moon)
    assert "stored with env.id=Pendulum-v1" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["interrupted", "killed", "released"])
def test_a_run_whose_checkpoints_were_deleted_is_refused_and_nothing_is_erased(ending):
    if ending == "released":
        shutil.copytree(ROOT / "tests/stored/format-1/run", "run")
        Path("run/.lock").touch()
    else:
        small_run("eval={episodes: 1, every: 50}", "eval.max_steps=5", on_metrics=lambda _: False)
    status = "running" if ending == "killed" else "interrupted"
    Path("run/summary.json").write_text(json.dumps(summary() | {"status": status}))
    shutil.rmtree(checkpoint_folders(Path("run"))[0])
    before = contents()
    with pytest.raises(ConfigError, match="no checkpoint left"):
        resume()
    assert contents().keys() == before.keys()
    assert contents()[Path("run/metrics.jsonl")] == before[Path("run/metrics.jsonl")]


def test_a_run_ended_before_its_first_checkpoint_starts_again_and_keeps_its_records():
    def crash(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_run(COUNTER, "eval={episodes: 1, every: 50}", on_metrics=crash)
    first = records()
    assert resume("env.kwargs.length=2").updates == 50
    assert records("run/earlier-start-1") == first
    assert load_policy("run/earlier-start-1/best.pt")([0.0]).shape == (1,)
    assert torch.load("run/checkpoints/best.pt")["eval_return"] == 2  # and not the earlier 3


@pytest.mark.parametrize(
    ("key", "old", "new", "version"),
    [
        *(
            ("algo.value_limit", "value_limit: 25.0", "value_limit: 5", version)
            for version in (1, 2)
        ),
        *(
            ("algo.layer_norm", "layer_norm: false", "layer_norm: true", version)
            for version in (1, 2)
        ),
        ("algo.name", "name: sac", "name: td3", 2),
        ("env.id", "id: Pendulum-v1", "id: tests.envs:Counter-v0", 2),
        ("seed", "seed: 0", "seed: 1", 2),
    ],
)
def test_an_edited_config_is_held_against_the_checkpoint(key, old, new, version, capsys):
    if version == 1:
        shutil.copytree(ROOT / "tests/stored/format-1/discrete-run", "run")
    else:
        small_run("train.total_steps=10")
    edit(old, new)
    for words in (
        ["resume", "run", "train.total_steps=99"],
        ["eval", "run"],
        ["export", "run", "a.onnx"],
    ):
        assert main(words) == 2
        assert f"error: {key} was" in capsys.readouterr().err
    assert summary()["status"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("best.pt", "state.pt", "is a best policy"),
        ("0001-step-100/replay.npz", "replay.npz", "belongs to another"),
    ],
)
def test_a_file_from_elsewhere_in_a_checkpoint_is_named(source, name, message, capsys):
    small_run(COUNTER, "eval.episodes=1", "checkpoint.every=100", "collectors.max_lead=1")
    shutil.copy(Path("run/checkpoints", source), checkpoint_folders(Path("run"))[0] / name)
    assert resume("train.total_steps=160").updates == 60
    said = capsys.readouterr().err
    assert f"0002-step-150/{name} {message}" in said
    assert "0001-step-100" in said


@pytest.mark.parametrize("fault", ["{fault: constructor}", "{fault: raise, at: 1}"])
def test_a_corrected_command_starts_where_the_first_never_took_a_step(fault):
    with pytest.raises(TrainingError):
        small_run(COUNTER, f"env.kwargs={fault}", "replay.path=live")
    assert summary()["status"] == "failed"
    assert small_run("algo.hidden=4", "replay.path=live").status == "finished"


def test_a_users_own_config_in_the_folder_is_never_overwritten():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("# mine")
    with pytest.raises(ConfigError, match="already holds"):
        small_run()
    assert Path("run/config.yaml").read_text() == "# mine"


def test_a_resume_that_fails_at_its_start_says_so():
    small_run(COUNTER, on_metrics=lambda _: False)
    with pytest.raises(TrainingError):
        resume("env.kwargs.fault=constructor")
    assert (summary()["status"], summary()["env_steps"]) == (
        "failed",
        checkpoint()["run"]["env_steps"],
    )


def test_one_checkpoint_can_be_played_wherever_it_is(capsys):
    small_run(COUNTER, "env.kwargs.length=4", "checkpoint.every=100")
    older = checkpoint_folders(Path("run"))[1]
    shutil.copytree(ROOT / "tests/stored/format-1/discrete-run", "old")
    for path in (older, shutil.copytree(older, "copy")):
        assert main(["eval", str(path), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["mean_length"] == 4
    assert main(["eval", "old/checkpoints/0001-step-40"]) == 0


@pytest.mark.slow
def test_one_checkpoint_can_be_exported():
    import onnxruntime

    small_run("checkpoint.every=110", "algo.lr=0.01")
    older = checkpoint_folders(Path("run"))[1]
    assert main(["export", str(older), "a.onnx"]) == 0
    (action,) = onnxruntime.InferenceSession("a.onnx").run(None, {"obs": [[1.0, 0, 0]]})
    assert action[0] == pytest.approx(load_policy(older)([1, 0, 0]), abs=1e-5)
    assert action[0] != pytest.approx(load_policy("run")([1, 0, 0]), abs=1e-5)


def test_a_live_replay_beyond_the_disk_is_refused_before_anything_is_reserved(monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate")
    monkeypatch.setattr(os, "write", None)
    with pytest.raises(ConfigError, match=r"replay.path needs .* would fit"):
        small_run("replay.path=deep/live", "replay.capacity=1e15")
    assert os.listdir() == []


def test_a_live_replay_works_where_a_lock_needs_a_writable_descriptor(monkeypatch):
    def as_on_nfs(file, operation, flock=fcntl.flock):
        if (
            operation & fcntl.LOCK_EX
            and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        ):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    assert small_run("replay.path=live").updates == 50
