"""Programs written against the first release keep working. Add to these tests; never edit one."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import offpolicy
from offpolicy.commands.main import main
from offpolicy.config.loading import load
from tests.stored.promises import SHORT, Release

FIRST = Release(1)
RELEASE, PAGES, blocks = FIRST.folder, FIRST.pages, FIRST.blocks


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_documented_python_runs(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names.keys() & set(offpolicy.__all__)


def test_the_documented_config_files_read_as_they_did():
    Path("configs").mkdir()
    Path("base.yaml").write_text("seed: 3")
    Path("configs/my.yaml").write_text(blocks("config", "yaml")[0])
    Path("env.yaml").write_text(blocks("envs", "yaml")[0])
    config = load(["configs/my.yaml", "env.yaml"])
    assert (config.run_dir, config.algo.lr) == ("runs/td3-3", 1e-3)
    assert config.env.kwargs == {"g": 9.81, "terrain": "rough"}
    assert config.env.wrappers[1] == {"my_package.wrappers:ActionDelay": {"steps": 2}}


@pytest.mark.slow
def test_the_documented_commands_run(monkeypatch):
    shutil.copytree(RELEASE / "examples", "released")
    Path("my.yaml").write_text("seed: 1")
    Path("grid.yaml").write_text(blocks("experiments", "yaml")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    for line in (RELEASE / "commands.txt").read_text().splitlines():
        command, *words = line.replace("examples.", "released.").split()
        if command == "sweep":
            words = [words[0], *SHORT, *words[1:]]
        elif command in ("train", "resume"):
            words += SHORT
        assert command == "#" or main([command, *words]) == 0, line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "words"),
    [("async_ppo.py", ["2"]), ("custom_env.py", SHORT), ("tune_with_optuna.py", ["1", *SHORT])],
)
def test_the_example_scripts_run(script, words):
    command = [sys.executable, RELEASE / "examples" / script, *words]
    assert "return" in subprocess.check_output(command, text=True)
