"""Real commands, real signals."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from offpolicy.commands.main import main
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import (
    Command,
    checkpoint,
    records,
    small_run,
    small_words,
    stored_replay,
    summary,
    wait_until,
)

pytestmark = pytest.mark.slow
LONG = small_words("collectors.count=1", "train.total_steps=1e6", "resume=true")
COUNTER = "env.id=tests.envs:Counter-v0"
# Runs the command line, but dies for real half way through the second checkpoint's replay.
KILLED_WHILE_SAVING = """
import os, sys
from offpolicy.commands.main import main
from offpolicy.replay import files

write, saves = files.Snapshot.write, []

def dying(snapshot, file, pieces):
    write(snapshot, file, pieces)
    saves.append(file)
    if len(saves) == 2:
        file.truncate(1000)
        os.kill(os.getpid(), 9)

files.Snapshot.write = dying
main(sys.argv[1:])
"""


def go_on(*words):
    assert main(["train", *LONG, *words, f"train.total_steps={summary()['env_steps'] + 200}"]) == 0
    assert summary()["updates"] == summary()["env_steps"] - 100
    assert (steps := [record["step"] for record in records()]) == sorted(set(steps))


@pytest.mark.parametrize(
    ("number", "send"),
    [
        (signal.SIGINT, os.killpg),
        (signal.SIGTERM, os.kill),
        (signal.SIGTERM, os.killpg),
        (signal.SIGHUP, os.killpg),
        (signal.SIGUSR1, os.killpg),
    ],
)
def test_a_signal_gives_one_message_and_one_checkpoint_and_the_same_command_goes_on(number, send):
    with Command("train", *LONG) as command:
        command.wait_for_step(300)
        send(command.process.pid, number)
        assert command.finish() == 128 + number
    (message,) = [line for line in command.stderr.splitlines()[1:] if not line.startswith("step ")]
    assert message.endswith("offpolicy resume run")
    assert len(checkpoint_folders(Path("run"))) == 1
    assert (summary()["status"], summary()["env_steps"]) == ("interrupted", len(stored_replay()))
    go_on()


def test_a_signal_during_start_up_leaves_a_run_that_resumes():
    with Command("train", *LONG) as command:
        wait_until(command.collectors)
        command.signal_group()
        assert command.finish() == 130
    assert "Traceback" not in command.stderr
    with Command("resume", "run", "train.total_steps=120") as again:
        assert again.finish() == 0
    assert summary()["updates"] == 20


@pytest.mark.parametrize("vectorization", ["sync", "shmem"])
def test_ctrl_c_while_an_env_sleeps_in_step(vectorization):
    kwargs = "env.kwargs={fault: hang, at: 200, diary: diary}"
    with Command("train", *LONG, COUNTER, kwargs, f"env.vectorization={vectorization}") as command:
        wait_until(Path("hanging").exists)
        command.signal_group()
        assert command.finish() == 130
    assert "Traceback" not in command.stderr
    assert checkpoint()["run"]["env_steps"] > 100
    assert Path("diary").read_text().endswith("closed\n")


def test_a_second_ctrl_c_ends_even_a_stuck_learner():
    with Command("train", *LONG, COUNTER, "env.kwargs.fault=hang", "collectors.count=0") as command:
        wait_until(Path("hanging").exists)
        command.signal_group()
        time.sleep(0.5)
        command.signal_group()
        assert command.finish() == 130
    assert "ended at once" in command.stderr
    assert summary()["status"] == "interrupted"


def test_nothing_outlives_a_killed_learner_and_its_lock_is_no_obstacle():
    words = (COUNTER, "env.kwargs.diary=diary", "env.vectorization=shmem", "checkpoint.every=100")
    with Command("train", *LONG, *words, "compile=auto", "algo.hidden=9") as command:
        command.wait_for_step(400)
        assert len(command.collectors()) >= 3  # a collector, its worker and the compiler
        command.process.kill()
        wait_until(lambda: not command.family(), 30)
    assert Path("diary").read_text().endswith("closed\n")
    assert not list(Path(os.environ["OFFPOLICY_CACHE"]).glob("building-*"))
    go_on(*words, "algo.hidden=9")


def test_a_kill_in_the_second_save_leaves_the_first_checkpoint_with_its_own_replay():
    with Command(
        "train", *LONG, "checkpoint.every=200", python=("-c", KILLED_WHILE_SAVING)
    ) as command:
        assert command.process.wait(120) == -signal.SIGKILL
    assert 200 <= checkpoint()["run"]["env_steps"] == len(stored_replay()) < 400
    assert len(list(Path("run/checkpoints").iterdir())) == 2
    go_on()
    assert not list(Path("run/checkpoints").glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_collector_fails_the_run_by_name(number):
    with Command("train", *LONG) as command:
        command.wait_for_step(200)
        command.collectors()[0].send_signal(number)
        assert command.finish() == 1
    assert f"by {number.name}" in command.stderr.partition("error: collector 0 ")[2]
    assert len(stored_replay()) >= 200


@pytest.mark.parametrize("whole_group", [True, False])
def test_being_suspended_is_no_hang(whole_group):
    words = (COUNTER, "env.kwargs.delay=0.02", "collectors.timeout=2", "train.total_steps=200")
    with Command("train", *LONG, *words) as command:
        command.wait_for_step(50)
        send = command.signal_group if whole_group else command.collectors()[0].send_signal
        send(signal.SIGSTOP)
        time.sleep(3)
        send(signal.SIGCONT)
        assert command.finish() == 0, command.stderr


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None, signal.SIG_DFL])
def test_a_notice_that_the_caller_handles_or_ignores_is_left_to_it(handler):
    signal.signal(signal.SIGHUP, handler)
    result = small_run(on_metrics=lambda _: os.kill(os.getpid(), signal.SIGHUP))
    assert result.reason == ("SIGHUP" if handler == signal.SIG_DFL else "total_steps")
    assert signal.getsignal(signal.SIGHUP) == handler


@pytest.mark.parametrize("background", [False, True])
def test_sigterm_to_the_group_during_an_evaluation_in_worker_processes_is_no_failure(background):
    endless = "eval={every: 110, episodes: 1, env_kwargs: {fault: hang, at: 2}}"
    words = ["env.vectorization=shmem", endless, f"eval.background={background}"]
    with Command("train", *LONG, COUNTER, *words) as command:
        wait_until(Path("hanging").exists)
        command.signal_group(signal.SIGTERM)
        assert command.finish() == 143, command.stderr
    assert summary()["status"] == "interrupted"
    updates = checkpoint()["learner"]["_extra_state"]["updates"]
    assert updates >= 10 if background else updates == 10


def in_a_shell(words, redirection):
    command = shlex.join([sys.executable, "-m", "offpolicy", *words])
    return subprocess.run(["bash", "-c", f"set -o pipefail; {command} {redirection}"]).returncode


def test_closed_streams_change_neither_the_work_nor_the_status():
    assert in_a_shell(["train", *small_words("collectors.count=1")], "2>&- >&- <&-") == 0
    assert summary()["updates"] == 50
    words = [word for word in small_words(COUNTER) if not word.startswith("run_dir")]
    sweep = ["sweep", *words, "--out", "out", "--over", "env.kwargs.fault=raise"]
    assert in_a_shell(sweep, "2>&1 | head -1") == 1
    assert in_a_shell(["config"], "| true") == 0
    assert in_a_shell(["config"], "> /dev/full") == 1


def test_sigterm_with_a_dead_pipe_saves_and_exits_with_143():
    words = [*LONG, "env.id=tests.envs:Chatty"]
    command = [sys.executable, "-m", "offpolicy", "train", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        wait_until(
            lambda: (
                process.poll() is not None
                or (
                    Path("run/metrics.jsonl").exists()
                    and len(Path("run/metrics.jsonl").read_text().splitlines()) > 3
                )
            )
        )
        process.terminate()
        assert process.wait(60) == 143
    assert summary()["status"] == "interrupted"


def test_the_advised_command_works_without_offpolicy_on_the_path(monkeypatch, capsys):
    monkeypatch.setenv("PATH", os.defpath)
    small_run("run_dir=my run", on_metrics=lambda _: False)
    advice = capsys.readouterr().err.partition("To go on: ")[2]
    assert subprocess.run(advice, shell=True).returncode == 0
    assert summary("my run")["status"] == "finished"
