"""Programs written against version 0.1.0 keep working. Add to these tests; never edit one."""

import argparse
import inspect
import json
import re
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import offpolicy
from offpolicy.commands.main import COMMANDS, main
from offpolicy.config.loading import load
from offpolicy.config.schema import Config, value_of
from offpolicy.config.sources import presets
from offpolicy.config.values import convert

RELEASE = Path(__file__).parent / "release-1"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
_, *SECTIONS = re.split(r"^## (\w+)", (RELEASE / "docs.md").read_text(), flags=re.MULTILINE)
PAGES = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))
SHORT = [
    *("train.total_steps=60", "train.learning_starts=20", "replay.capacity=1000"),
    *("eval.episodes=1", "eval.max_steps=5", "compile=false", "collectors.count=0"),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("key", INTERFACE["keys"])
def test_a_key_keeps_its_default_and_its_choices(key):
    default, choices = INTERFACE["keys"][key].values()
    assert value_of(Config(), key) == convert(key, default) == default
    assert [convert(key, choice) for choice in choices] == choices


def test_presets_and_flags_keep_their_names():
    assert set(INTERFACE["presets"]) <= presets().keys()
    for name, flags in INTERFACE["flags"].items():
        COMMANDS[name].add_arguments(parser := argparse.ArgumentParser())
        assert set(flags) <= set(re.findall(r"-[-\w]+", parser.format_help()))


@pytest.mark.parametrize("name", INTERFACE["python"])
def test_a_function_keeps_its_arguments_and_any_new_one_is_optional(name):
    member, before = reduce(getattr, name.split("."), offpolicy), INTERFACE["python"][name]
    assert name.partition(".")[0] in offpolicy.__all__
    if before is not None:
        now = [
            f"{one.name} {one.kind.name}" + f" = {one.default!r}" * (one.default is not one.empty)
            for one in inspect.signature(member).parameters.values()
        ]
        by_position = [one for one in before if "POSITIONAL" in one]
        assert now[: len(by_position)] == by_position
        assert set(before) <= set(now)
        assert all(" = " in one or "VAR_" in one for one in set(now) - set(before))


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
