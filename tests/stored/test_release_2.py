"""Programs written against the second release keep working. Add to these tests; never edit one."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from offpolicy import ReplayBuffer, load_policy, train
from offpolicy.commands.main import main
from offpolicy.config.loading import load
from offpolicy.storage.run_folder import checkpoint_folders
from tests.helpers import checkpoint, resume
from tests.stored.promises import SHORT, Release

RELEASE = Release(2)
DEMOS = Path(__file__).parent / "demos-2"


@pytest.mark.slow
@pytest.mark.parametrize("page", ["extending", "replay"])
def test_the_documented_python_runs(page, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    exec("\n".join(RELEASE.blocks(page, "python")), vars(script))
    assert vars(script).keys() & {"train", "ReplayBuffer"}


def test_the_documented_config_files_read_as_they_did():
    for page in ("observations", "results"):
        Path(f"{page}.yaml").write_text(RELEASE.blocks(page, "yaml")[0])
    drq, flash = load(["observations.yaml"]), load(["gpu", "results.yaml"])
    assert (drq.algo.name, drq.env.pixels, drq.algo.final_noise) == ("td3", 84, 0.1)
    assert (flash.env.num_envs, flash.algo.final_lr) == (1024, 1.5e-4)


@pytest.mark.slow
def test_the_documented_commands_run(monkeypatch):
    shutil.copytree(RELEASE.folder / "examples", "released_2")
    monkeypatch.syspath_prepend(Path.cwd())
    for line in (RELEASE.folder / "commands.txt").read_text().splitlines():
        command, *words = line.replace("examples.", "released_2.").split()
        words = [*SHORT, *words] if command == "train" else words
        assert command == "#" or main([command, *words]) == 0, line


@pytest.mark.slow
def test_the_example_script_runs():
    command = [sys.executable, RELEASE.folder / "examples" / "from_demonstrations.py", *SHORT]
    assert re.search(r"return -?\d", subprocess.check_output(command, text=True))
    assert Path("car.onnx").exists()


def stores():
    newest = checkpoint_folders(Path("run"))[0]
    paths = (
        newest / "replay.npz",
        newest / "corrections.npz",
        newest.parent / "demonstrations.npz",
    )
    return {path.stem: ReplayBuffer.load(path) for path in paths}


@pytest.mark.parametrize("has_source", [True, False])
def test_a_stored_run_with_demonstrations_and_corrections_opens_whole(has_source, capsys):
    shutil.copytree(DEMOS / "run", "run")
    if has_source:
        shutil.copy(DEMOS / "shown.npz", ".")
    expected = json.loads((DEMOS / "expected.json").read_text())
    actions = load_policy("run")([[0.0], [2.0], [5.0]]).ravel().tolist()
    assert actions == pytest.approx(expected["actions"], abs=1e-5)
    result = train(*expected["sources"].split(), "resume=true", "train.total_steps=60")
    assert result.updates == expected["updates"] + 6
    assert "warning" not in capsys.readouterr().err
    for (name, store), added in zip(stores().items(), (12, 4, 0), strict=True):
        rows, total = expected[name].values()
        assert len(store) == rows + added
        assert store[:rows]["actions"].sum() == pytest.approx(total, abs=1e-5)


def test_a_stored_subclass_with_its_own_step_goes_on_with_all_its_state():
    shutil.copytree(DEMOS.with_name("subclass-2") / "run", "run")
    assert load_policy("run")([1, 0, 2]) == pytest.approx([-0.50439936], abs=1e-5)
    assert resume("train.total_steps=31").updates == 11
    state = checkpoint()["learner"]
    assert state["critic_optimizer.steps"] == 11
    ours, targets = (state[f"{side}.mlp.layers.0.variance"] for side in ("critic", "target_critic"))
    assert (ours - targets).abs().max() < (1 - targets).abs().max() / 2
