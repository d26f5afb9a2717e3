"""Each test runs this file's function of its name again, on a host with no route out."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from offpolicy import ConfigError, TrainingError
from offpolicy.collection import supervisor
from offpolicy.collection.cluster import session
from offpolicy.config.loading import load
from tests import namespaces
from tests.helpers import (
    Command,
    records,
    small_run,
    small_words,
    stored_replay,
    summary,
    wait_until,
)

pytestmark = pytest.mark.slow
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
NODE = ["--object-store-memory=100000000", "--disable-usage-stats", "--block"]
ACTORS = ("collectors.backend=ray", "collectors.count=2", "collectors.cpus=0.5")
COUNTER = "env.id=tests.envs:Counter-v0"


@contextlib.contextmanager
def head_node(address, cpus):
    words = [f"--node-ip-address={address}", f"--num-cpus={cpus}", "--include-dashboard=false"]
    subprocess.Popen([*RAY, "start", "--head", "--port=6379", *words, *NODE])
    wait_until(Path(os.environ["RAY_TMPDIR"], "ray", "ray_current_cluster").exists)
    yield f"{address}:6379"  # it ends with the host


def actors():
    found = psutil.process_iter(["cmdline"])
    return [one for one in found if "ray::RemoteCollector" in " ".join(one.info["cmdline"] or ())]


def on_this_host(process):
    return os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net")


def two_nodes_learn_pendulum_and_go_on_after_one_is_killed():
    join = [*RAY, "start", f"--address={namespaces.HEAD}:6379", "--num-cpus=1"]
    join += [f"--node-ip-address={namespaces.SECOND}", *NODE]
    with namespaces.second_host(join) as (boot, kill), head_node(namespaces.HEAD, 1) as address:
        boot()
        words = [*ACTORS, f"collectors.address={address}", "collectors.restarts=2"]
        words += ["collectors.count=3", "compile=false"]  # more than one node has room for
        words += ["train.stop_return=-300", "eval.every=1000", "eval.episodes=10", "run_dir=run"]
        with Command("train", "pendulum", *words) as command:
            command.wait_for_step(1000)
            assert set(map(on_this_host, actors())) == {False, True}
            kill()
            wait_until(lambda: "restarting collector" in command.stderr)
            assert command.finish() == 0, command.stderr
    assert summary()["reason"] == "stop_return"
    assert records()[0]["eval/mean_reward"] < -800
    assert len(stored_replay()) == summary()["env_steps"]

    crowded = ("collectors.cpus=9", "collectors.timeout=1", "run_dir=crowded")
    supervisor.MIN_STARTUP_SECONDS = 1
    with pytest.raises(TrainingError, match="got no place"):
        small_run(*ACTORS, f"collectors.address={address}", *crowded)


def a_local_ray_keeps_the_pace_restarts_resumes_and_joins_no_other():
    with head_node("127.0.0.1", cpus=0):  # an actor that landed there would never start
        fault = "env.kwargs={fault: raise, at: 30, once: failed, delay: 0.01}"
        settings = [*ACTORS, COUNTER, fault, "env.num_envs=2", "collectors.restarts=1"]
        settings += ["train.total_steps=1200", "train.updates_per_step=0.25", "env.history=2"]
        with Command("train", *small_words(*settings)) as command:
            command.wait_for_step(300)
            command.signal_group(signal.SIGINT)
            assert command.process.wait(60) == 130, command.stderr
            wait_until(lambda: not command.family(), 10)
    assert "the simulator broke\nrestarting collector" in command.stderr

    handler = signal.getsignal(signal.SIGTERM)
    result = small_run(*settings, "resume=true")
    assert signal.getsignal(signal.SIGTERM) is handler
    assert (result.status, result.env_steps, result.updates) == ("finished", 1200, 275)
    rows = stored_replay()[:]
    assert len(rows["obs"]) == 1200
    assert (rows["next_obs"][:, 1] == rows["obs"][:, 1] + 1).all()
    replay = stored_replay()
    for episode in replay.episode_ids():
        windows = replay.episode(episode)["obs"][..., 0].tolist()
        assert windows == [[0, 0], [0, 1], [1, 2]][: len(windows)]
    assert 0 <= max(record.get("pacing/policy_lag", -1) for record in records()) <= 64 + 4


def an_actors_envs_keep_their_states_over_a_resume():
    settings = *ACTORS, "collectors.count=1", "env.id=tests.envs:Levels"
    small_run(*settings)
    small_run(*settings, "resume=true", "train.total_steps=160")
    assert 100 <= stored_replay()[150]["rewards"] <= 150


def a_cluster_that_cannot_be_reached_gives_one_message():
    with socket.create_server(("127.0.0.1", 7000)):  # it answers, but not as Ray does
        for port in (7001, 7000):
            address = f"collectors.address=127.0.0.1:{port}"
            with Command("train", *small_words(*ACTORS, address)) as command:
                assert command.finish() == 2
            # Ray's own lines begin with their time in brackets.
            (ours,) = (line for line in command.stderr.splitlines() if not line.startswith("["))
            assert "cannot be reached" in ours
            assert not Path("run").exists()


@pytest.mark.parametrize(
    "scenario",
    [
        two_nodes_learn_pendulum_and_go_on_after_one_is_killed,
        a_local_ray_keeps_the_pace_restarts_resumes_and_joins_no_other,
        an_actors_envs_keep_their_states_over_a_resume,
        a_cluster_that_cannot_be_reached_gives_one_message,
    ],
)
def test_ray(scenario):
    if reason := namespaces.why_not():
        pytest.skip(reason)
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    command = [sys.executable, "-P", __file__, scenario.__name__]
    assert namespaces.run_isolated(command, variables, timeout=350).returncode == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("collectors.count=0", "at least 1"),
        ("collectors.address=ray://head:10001", "HOST:PORT"),
        ("collectors.cpus=1.5", "a whole number"),
        ("env.single_instance=true", "backend=process"),
    ],
)
def test_settings_that_ray_cannot_meet_are_refused(setting, message):
    with pytest.raises(ConfigError, match=message):
        load(["pendulum", "collectors.backend=ray", setting])


def test_an_open_port_is_never_passed_over_in_silence(monkeypatch):
    monkeypatch.delenv(session.LOOPBACK_SWITCH, raising=False)
    assert "every network interface" in next(session.exposure_warnings(None, "2.61.0"))
    assert "no token" in next(session.exposure_warnings("auto", "2.50.1"))
    monkeypatch.setenv(session.LOOPBACK_SWITCH, "0")
    assert not list(session.exposure_warnings(None, "2.52.0"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
