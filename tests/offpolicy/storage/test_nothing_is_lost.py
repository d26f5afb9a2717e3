import os
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from offpolicy import ConfigError, load_policy
from offpolicy.config.loading import load
from offpolicy.monitoring.writers import LogWriter
from offpolicy.storage.best import BestPolicy
from offpolicy.storage.checkpoints import find_stored
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import checkpoint, full_disk, records, resume, small_run, stored_replay, summary
from tests.recordings import d4rl_arrays, write_npz


def names(run_dir):
    return [folder.name for folder in checkpoint_folders(Path(run_dir))]


def test_a_live_run_follows_its_folder_and_leaves_the_name_to_the_next():
    def move(record):
        if record["step"] == 50:
            os.rename("run", "moved")
            small_run("train.total_steps=55")

    result = small_run("checkpoint={every: 60, keep: 1}", "eval.episodes=1", on_metrics=move)
    assert (names("run"), summary()["env_steps"]) == (["0001-step-55"], 55)
    assert (names("moved"), summary("moved")["env_steps"]) == (["0003-step-150"], 150)
    assert result.run_dir.samefile("moved") and not Path("run/checkpoints/best.pt").exists()


@pytest.mark.parametrize("relocate", [os.rename, shutil.copytree])
@pytest.mark.slow
def test_a_live_replay_inside_the_folder_stays_inside(relocate):
    small_run("replay.path=run/rows/live.bin")
    resume("train.total_steps=151", "replay.path=run/rows/live.bin")
    before = Path("run/rows/live.bin").read_bytes()
    relocate("run", "moved")
    resume("train.total_steps=160", run_dir="moved")
    assert Path("moved/rows/live.bin").read_bytes() != before
    assert not Path("run").exists() or Path("run/rows/live.bin").read_bytes() == before


@pytest.mark.slow
def test_a_resume_needs_room_beside_the_stored_checkpoint(monkeypatch):
    small_run("train={total_steps: 4000, updates_per_step: 0.001}")
    size = sum(file.stat().st_size for file in Path("run/checkpoints").glob("*/*"))
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size // 2))
    with pytest.raises(ConfigError, match="beside the earlier ones"):
        resume("train.total_steps=4001")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(1.5 * size)))
    assert resume("train.total_steps=4004", "checkpoint={every: 1, keep: 1}").env_steps == 4004


@pytest.mark.parametrize("name", ["replay.npz", "corrections.npz"])
@pytest.mark.slow
def test_a_checkpoint_that_has_lost_a_file_gives_way_to_a_whole_one(name, capsys):
    small_run(
        "env={id: 'tests.envs:Supervised-v0', intervention_key: human.action}",
        "checkpoint.every=100",
    )
    os.remove(checkpoint_folders(Path("run"))[0] / name)
    resume("train.total_steps=160")
    assert "resuming from" in (said := capsys.readouterr().err) and "0001-step-1" in said
    assert len(stored_replay()) == 160


def test_corrections_that_no_longer_fit_are_said(capsys):
    small_run(
        "env={id: 'tests.envs:Supervised-v0', intervention_key: human.action}",
        "train={total_steps: 600, learning_starts: 599}",
    )
    resume("train.total_steps=601", "demos.max_corrections=100")
    assert "demos.max_corrections keeps the newest 100 of" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["env.max_episode_steps=200", "env.kwargs.g=99", "seed=0"])
def test_the_best_policy_is_judged_afresh_once_the_task_has_changed(change):
    small_run("eval.episodes=1", "env.max_episode_steps=10")
    before = Path("run/checkpoints/best.pt").read_bytes()
    resume("train.total_steps=151", change)
    kept = Path("run/checkpoints/earlier-best-1.pt")
    assert kept.exists() == (change != "seed=0")
    if kept.exists():
        assert kept.read_bytes() == before
        assert find_stored(Path("run"), best=True)["eval_return"] == summary()["eval_return"]


@pytest.mark.slow
def test_a_return_on_an_easier_task_does_not_finish_the_harder_one():
    small_run("eval={episodes: 1, every: 50}", "env.max_episode_steps=2", "train.stop_return=-99")
    assert resume("env.max_episode_steps=200").reason == "total_steps"


def test_the_best_policy_waits_for_room():
    small_run()
    best = BestPolicy(Path("run"), load(["run/config.yaml"]))
    with full_disk(100):
        best.offer(5.0, checkpoint())
    best.offer(1.0, checkpoint())
    assert find_stored(Path("run"), best=True)["eval_return"] == 5


@pytest.mark.parametrize("room", [200, 333, 1000])
def test_records_wait_for_room_and_none_is_torn(room):
    Path("run").mkdir()
    logs = LogWriter(Path("run"), 0)
    with full_disk(room):
        for step in range(1, 40):
            logs.write(step, 0.0, {"loss": 1.0})
    logs.write(40, 0.0, {"loss": 1.0})
    logs.close()
    shown = [event.step for event in EventAccumulator("run").Reload().Scalars("loss")]
    assert shown == [record["step"] for record in records()] == list(range(1, 41))


def test_a_run_can_read_its_own_config_or_does_not_start():
    write_npz(name := "demonstration-" * 9, d4rl_arrays(lengths=(1,)))
    env = {"id": "tests.envs:Counter-v0", "kwargs": {"low": -0.05, "high": 0.05}}
    with pytest.raises(ConfigError, match="name their folder"):
        small_run({"env": env, "demos.path": [name] * 10_000})
    small_run({"env": env, "demos.path": [name] * 600}, "train.total_steps=5")
    assert Path("run/config.yaml").stat().st_size > 100_000
    assert load_policy("run")([0]).shape == (1,) and resume("train.total_steps=6").env_steps == 6
