import shutil
from pathlib import Path

import pytest

from offpolicy import ConfigError, train
from offpolicy.commands.main import main
from offpolicy.config import sources
from offpolicy.config.loading import load
from tests.helpers import ROOT, SMALL, checkpoint, summary

PRESET_DECIDES = ("algo.hidden", "algo.batch_size", "run_dir")
WORDS = [f"{key}={value}" for key, value in SMALL.items() if key not in PRESET_DECIDES]


@pytest.fixture(autouse=True)
def own_presets(monkeypatch, tmp_path):
    monkeypatch.setattr(
        sources, "PRESETS", Path(shutil.copytree(sources.PRESETS, tmp_path / "ours"))
    )
    Path("ours/fast.yaml").write_text("algo: {hidden: [8], lr: 0.002, tau: 0.05, batch_size: 8}")


def change_the_preset():
    """One value changes, one goes and one comes, in the networks and beside them."""
    Path("ours/fast.yaml").write_text("algo: {hidden: [4], lr: 0.1, gamma: 0.5, layer_norm: true}")


@pytest.mark.slow
def test_a_resumed_run_keeps_what_its_presets_gave_it_and_takes_what_the_user_changes(capsys):
    words = ["fast", *WORDS, "run_dir=run", "resume=true"]
    train(*words)
    before = checkpoint()["settings"]
    change_the_preset()
    assert train(*words, "train.total_steps=160").updates == 60
    assert checkpoint()["settings"] == before
    assert "keeps its algo.gamma, algo.tau, algo.lr" in capsys.readouterr().err
    train(*words, "train.total_steps=170", "algo.lr=0.3")
    assert checkpoint()["settings"] == before | {"lr": 0.3}
    train(*words, "run_dir=new")
    assert checkpoint("new")["settings"]["hidden"] == (4,)


def test_naming_another_preset_is_still_noticed():
    train("fast", *WORDS, "run_dir=run")
    change_the_preset()
    with pytest.raises(ConfigError, match=r"algo\.name was 'sac' and is now 'td3'"):
        train("fast", "td3", *WORDS, "run_dir=run", "resume=true")


def test_a_sweep_goes_on_with_its_runs():
    words = ["sweep", *WORDS, "--out", "out", "--index", "0", "--over", "preset=fast", "seed=1"]
    assert main(words) == 0
    change_the_preset()
    assert main([*words[:1], *WORDS, "train.total_steps=160", *words[1 + len(WORDS) :]]) == 0
    assert summary("out/fast__seed=1")["updates"] == 60
    assert checkpoint("out/fast__seed=1")["settings"]["lr"] == 0.002


@pytest.mark.parametrize("source", ["run", "run/checkpoints/0001-step-150"])
@pytest.mark.slow
def test_init_from_takes_the_networks_and_that_run_resumes_without_its_source(source):
    train("fast", *WORDS, "run_dir=run")
    weights = checkpoint()["policy"]["network.mlp.layers.0.weight"]
    change_the_preset()
    words = ["fast", *WORDS, f"init_from={source}", "run_dir=tuned", "resume=true"]
    train(*words, "train.total_steps=100")
    assert checkpoint("tuned")["policy"]["network.mlp.layers.0.weight"].equal(weights)
    shutil.rmtree("run")
    assert train(*words).updates == 50


def test_a_run_of_the_first_release_holds_no_presets_and_keeps_its_values_too():
    shutil.copytree(ROOT / "tests/stored/format-1/preset-run", "run")
    words = ["fast", "sac", "pendulum", "algo.hidden=8,8", "collectors.count=0", "eval.episodes=0"]
    assert load(words).algo.layer_norm is False
    train(*words, "run_dir=run", "resume=true", "train.total_steps=45", "replay.capacity=1000")
    assert checkpoint()["settings"].items() >= {"layer_norm": True, "policy_delay": 1}.items()
