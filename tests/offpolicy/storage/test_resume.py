import errno
import operator
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from offpolicy import ConfigError, ReplayBuffer, bootstrap_mask, load_policy
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import checkpoint, numbered, records, resume, small_run, stored_replay


def newest():
    return checkpoint_folders(Path("run"))[0]


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_everything_comes_back(algo):
    small_run(
        algo,
        "algo.normalize_obs=true",
        "replay.sampler=prioritized",
        "replay.capacity=100",
        "train.total_steps=130",
        "env.max_episode_steps=20",
    )
    before, first = checkpoint(), newest()
    resume("train.total_steps=1000", "train.max_seconds=1e-9")
    after = checkpoint()
    assert newest() != first
    assert algo == "td3" or before["learner"]["temperature.log_alpha"] != 0
    torch.testing.assert_close(after["learner"], before["learner"], rtol=0, atol=0)
    assert after["run"].pop("seconds") > before["run"].pop("seconds")
    assert after["run"] == before["run"]
    old, new = (ReplayBuffer.load(path / "replay.npz", seed=0) for path in (first, newest()))
    torch.testing.assert_close(new.sample(500), old.sample(500), rtol=0, atol=0)
    assert new[:]["serials"].tolist() == list(range(30, 130))


def test_open_episodes_are_closed_and_their_last_rows_bootstrap():
    small_run("env.num_envs=2")
    assert [stored_replay().episode_status(one) for one in stored_replay().episode_ids()] == [
        "open"
    ] * 2
    resume("train.total_steps=160")
    buffer = stored_replay()
    ids = buffer.episode_ids()
    assert [buffer.episode_status(one) for one in ids] == ["complete"] * 2 + ["open"] * 2
    assert bootstrap_mask(buffer[:]["dones"], buffer[:]["truncated"]).all()
    assert len({tuple(buffer.episode(one)["obs"][0].tolist()) for one in ids}) == 4


@pytest.mark.parametrize(("ratio", "following"), [(0.25, 2), (1, 10)])
@pytest.mark.slow
def test_only_the_new_steps_earn_updates(ratio, following):
    assert small_run("train.updates_per_step=0.25", "train.total_steps=500").updates == 100
    assert (
        resume("train.total_steps=510", f"train.updates_per_step={ratio}").updates
        == 100 + following
    )


@pytest.mark.slow
def test_updates_that_were_owed_at_a_stop_are_made():
    stopped = small_run("train.total_steps=300", "log.every=110", on_metrics=lambda record: False)
    assert (stopped.status, stopped.updates) == ("interrupted", 10)
    assert stopped.env_steps > 110
    assert resume().updates == 200


def test_without_the_replay_the_loaded_policy_refills_it_first(capsys):
    small_run("td3", "checkpoint.replay=false")
    policy = load_policy("run")
    result = resume("train.total_steps=260", "algo.exploration_noise=0", "checkpoint.replay=true")
    assert "no replay" in capsys.readouterr().err
    assert result.updates == 50 + 10
    rows = stored_replay()[:100]
    torch.testing.assert_close(rows["actions"] * 2, torch.tensor(policy(rows["obs"])))
    assert rows["serials"][0] == 150


@pytest.mark.slow
def test_a_moved_run_goes_on_with_other_collectors_and_capacity(capsys):
    small_run("replay.path=live")
    Path("run").rename("moved here")
    changes = (
        "collectors.count=2",
        "replay.capacity=120",
        "env.kwargs.g=9",
        "replay.sampler=prioritized",
    )
    result = resume(*changes, "train.total_steps=200", run_dir="moved here")
    assert (result.updates, len(stored_replay("moved here"))) == (100, 120)
    assert "rewards may be stale" in capsys.readouterr().err
    assert "total_steps: 200" in Path("moved here/config.yaml").read_text()


def test_what_cannot_change_is_refused_with_both_values():
    small_run()
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(ConfigError, match=r"algo.hidden was \[16, 16\] and is now \[8\]"):
        resume("algo.hidden=8")
    with pytest.raises(ConfigError, match=r"\(3,\).*now has.*\(2, 3\)"):
        resume("env.wrappers=[{FrameStackObservation: {stack_size: 2}}]", "train.total_steps=200")
    with pytest.raises(ConfigError, match="never overwritten"):
        small_run()
    assert resume().status == "finished"
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_resuming_destroys_neither_a_strangers_buffer_nor_a_finished_runs_records():
    ReplayBuffer(4, 3, 2, path="live").add(**numbered([1]))
    with pytest.raises(ConfigError, match="exists"):
        small_run("resume=true", "replay.path=live")
    assert len(ReplayBuffer(4, 3, 2, path="live")) == 1
    small_run()
    shutil.rmtree("run/checkpoints")
    with pytest.raises(ConfigError, match="no checkpoint left"):
        resume("train.total_steps=200")
    assert len(records()) == 3


def test_two_live_runs_cannot_share_a_folder():
    def intrude(record):
        with pytest.raises(ConfigError, match="still alive"):
            resume()

    assert small_run("resume=true", on_metrics=intrude).status == "finished"


@pytest.mark.slow
def test_a_crash_leaves_one_curve_with_rising_steps():
    def crash(record):
        if record["step"] == 150:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_run("checkpoint.every=100", "log.every=10", "train.total_steps=200", on_metrics=crash)
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 16')
    resume()
    events = EventAccumulator("run")
    events.Reload()
    steps = list(range(10, 201, 10))
    assert [event.step for event in events.Tensors("time/fps")] == steps
    assert [record["step"] for record in records()] == steps
    assert (seconds := [record["seconds"] for record in records()]) == sorted(seconds)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["state.pt", "replay.npz"])
def test_a_damaged_checkpoint_is_passed_over_and_kept(name, capsys):
    small_run("checkpoint.every=40", "checkpoint.keep=3")
    assert len(list(Path("run/checkpoints").iterdir())) == 3
    data = bytearray((newest() / name).read_bytes())
    data[len(data) // 3 : len(data) // 3 + 200] = bytes(range(200))
    (newest() / name).write_bytes(data)
    assert resume("train.total_steps=160").updates == 60
    assert "trying the checkpoint before it" in capsys.readouterr().err
    assert len(list(Path("run/checkpoints").glob("damaged-*"))) == 1
    for folder in checkpoint_folders(Path("run")):
        (folder / name).write_bytes(b"")
    with pytest.raises(ConfigError, match="every checkpoint"):
        resume("train.total_steps=170")


@pytest.mark.parametrize("fault", [MemoryError(), OSError(errno.EIO, "Input/output error")])
@pytest.mark.parametrize("name", ["state.pt", "replay.npz"])
@pytest.mark.parametrize("stage", ["_EndRecData", "ZipExtFile.read"])
def test_a_failing_disk_or_memory_is_named_and_is_no_damage(fault, name, stage, monkeypatch):
    small_run("checkpoint.every=100")
    before, real = sorted(Path("run").rglob("*")), operator.attrgetter(stage)(zipfile)

    def failing(source, *arguments):
        path = source.name if stage == "_EndRecData" else source._fileobj._file.name
        if str(path).endswith(f"{newest().name}/{name}"):
            raise fault
        return real(source, *arguments)

    monkeypatch.setattr(f"zipfile.{stage}", failing)
    with pytest.raises(ConfigError, match=f"{name} cannot be read .(out of memory|.*Input/output)"):
        resume("train.total_steps=160")
    assert sorted(Path("run").rglob("*")) == before


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_never_runs_code_and_a_newer_format_is_refused():
    small_run()
    content, state = checkpoint(), newest() / "state.pt"
    torch.save(content | {"version": 99}, state)
    with pytest.raises(ConfigError, match="newer"):
        load_policy("run")
    torch.save(content | {"more": Payload()}, state)
    with pytest.raises(ConfigError, match="more than tensors"):
        load_policy(state)
    assert not Path("ran").exists()


def test_init_from_takes_the_networks_and_warms_up_with_their_policy():
    small_run("td3", "algo.normalize_obs=true")
    tuning = ("td3", "run_dir=tuned", "init_from=run", "algo.exploration_noise=0")
    with pytest.raises(ConfigError, match="normalize_obs has True there and False here"):
        small_run(*tuning)
    small_run(*tuning, "algo.normalize_obs=true", "train.total_steps=100")
    rows, source, tuned = (
        stored_replay("tuned")[:],
        checkpoint()["learner"],
        checkpoint("tuned")["learner"],
    )
    torch.testing.assert_close(rows["actions"] * 2, torch.tensor(load_policy("run")(rows["obs"])))
    assert tuned["critic.mlp.layers.0.weight"].equal(source["critic.mlp.layers.0.weight"])
    assert tuned["critic_optimizer.steps"] == tuned["_extra_state"]["updates"] == 0
