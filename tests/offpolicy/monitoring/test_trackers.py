"""The real clients, offline and with their telemetry off."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from offpolicy.monitoring import trackers
from tests.helpers import Command, records, small_run, small_words

WITH_AN_OPEN_RUN = """
import sys, offpolicy, wandb
run = wandb.init(sync_tensorboard=True)
offpolicy.train(*sys.argv[1:], "run_dir=unheard")
offpolicy.train(*sys.argv[1:], "log.trackers=wandb")
assert wandb.run is run
print(run.id)
run.finish()
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "1"}
    variables |= {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    variables |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def wandb_history(folder):
    """Each record of each offline start. The files are logs of protobuf messages."""
    from wandb.proto.wandb_internal_pb2 import Record

    rows = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/run-*.wandb")):
        data, position, payload = path.read_bytes(), 7, b""
        while position + 7 <= len(data):
            if (left := -position % 32768) < 7 and left:  # padding ends a block
                position += left
                continue
            size, kind = (
                int.from_bytes(data[position + 4 : position + 6], "little"),
                data[position + 6],
            )
            payload += data[position + 7 : position + 7 + size]
            position += 7 + size
            if kind in (1, 4):  # a whole message, or the last piece of one
                items, payload = Record.FromString(payload).history.item, b""
                if items:
                    rows.append(
                        {one.key or one.nested_key[0]: json.loads(one.value_json) for one in items}
                    )
    return rows


@pytest.mark.slow
def test_both_get_settings_and_records_and_a_resumed_run_goes_on_in_the_same_runs():
    from mlflow import MlflowClient

    with Command("train", *small_words("log.trackers=wandb,mlflow")) as command:
        assert command.finish() == 0, command.stderr
    with Command("resume", "run", "train.total_steps=200", "algo.lr=0.01") as command:
        assert command.finish() == 0, command.stderr
    assert "warning" not in command.stderr
    expected = [(one["step"], one["train/n_updates"]) for one in records()]

    assert [
        (row["global_step"], row["train/n_updates"]) for row in wandb_history("run")
    ] == expected
    files = list(Path("run/wandb").glob("offline-run-*/run-*.wandb"))
    assert [path.name for path in files] == [
        f"run-{Path('run/wandb-run-id.txt').read_text()}.wandb"
    ] * 2
    assert b"algo.gamma" in files[0].read_bytes()

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("offpolicy").experiment_id])
    history = client.get_metric_history(run.info.run_id, "train/n_updates")
    assert sorted((one.step, one.value) for one in history) == expected
    assert (run.info.status, run.data.params["algo.lr"], run.data.tags["algo.lr"]) == (
        "FINISHED",
        "0.0003",
        "0.01",
    )


@pytest.mark.slow
def test_a_run_that_the_program_opened_gets_the_records_or_is_told_what_to_set():
    with Command(*small_words(), python=("-c", WITH_AN_OPEN_RUN)) as command:
        assert command.finish() == 0, command.stderr
    assert command.stderr.count("Set log.trackers=wandb") == 1
    assert [row["global_step"] for row in wandb_history(".")] == [50, 100, 150]


@pytest.mark.parametrize("fault", ["open", "write", "close", "hang"])
def test_a_failing_tracker_never_ends_training(fault, monkeypatch, capsys):
    released = threading.Event()

    class Failing:
        run_id = "id"

        def __init__(self, *_):
            assert fault != "open"

        def write(self, step, values):
            assert fault != "write"
            if fault == "hang":
                released.wait()

        def close(self, status):
            assert fault != "close"

    monkeypatch.setitem(trackers.KINDS, "mlflow", Failing)
    monkeypatch.setattr("offpolicy.training.api.require_extra", lambda name: None)
    monkeypatch.setattr(trackers, "CLOSE_SECONDS", 0.1 if fault == "hang" else 60)
    assert small_run("log.trackers=mlflow").status == "finished"
    assert capsys.readouterr().err.count("warning: the tracker mlflow") == 1
    released.set()


OPEN_TOGETHER = """
import sys, time, mlflow.store.tracking.sqlalchemy_store
from pathlib import Path
from offpolicy.monitoring.trackers import MlflowTracker

Path(f"ready-{sys.argv[1]}").touch()
while len(list(Path().glob("ready-*"))) < 3:
    time.sleep(0.01)
MlflowTracker(Path("run"), {}, None).write(1, {"loss": 1.0})
"""


@pytest.mark.slow
def test_runs_that_start_together_all_reach_a_new_mlflow_database(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///new.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    started = [subprocess.Popen([sys.executable, "-c", OPEN_TOGETHER, str(n)]) for n in range(3)]
    assert [process.wait() for process in started] == [0, 0, 0]
