"""A user's network, encoder or subclass, in whole runs."""

import sys
import zipfile
from pathlib import Path

import pytest
import torch

from offpolicy import ConfigError, load_policy
from offpolicy.commands.main import main
from offpolicy.config.loading import load
from offpolicy.storage.format import read_stored
from offpolicy.storage.run_folder import STATE, checkpoint_folders
from tests.envs import OBSERVATION_SPACES, Sampled
from tests.helpers import checkpoint, records, resume, small_run, small_words

PARTS = "tests.users_parts"


@pytest.mark.slow
def test_they_are_compiled_resumed_played_and_exported_together(capsys):
    small_run(
        f"algo.name={PARTS}:Cautious", f"algo.network={PARTS}:Wide",
        "algo.critics=3", "algo.target_critics=2",
        "algo.encoder=examples.fourier_encoder:FourierEncoder", "algo.policy_delay=1",
        "compile=true", "collectors.count=1", "eval.episodes=1",
    )  # fmt: skip
    resume("train.total_steps=200")
    assert "warning" not in capsys.readouterr().err
    assert [record["time/compiled"] for record in records()[-2:]] == [1, 1]
    assert records()[-1]["train/weight"] == pytest.approx(0.2, abs=0.1)
    state = checkpoint()["learner"]
    assert state["critic_optimizer.steps"] == 100
    assert state["acting.network.mlp.members.0.2.num_batches_tracked"] == 100
    assert main(["eval", "run", "--episodes", "1"]) == 0
    assert main(["export", "run", "policy.onnx"]) == 0


@pytest.mark.slow
def test_the_smoothness_example_smooths_the_actions():
    def roughness(weight):
        smooth = "algo.name=examples.smooth_sac:SmoothSAC", f"algo.kwargs.weight={weight}"
        small_run(*smooth, "algo.lr=3e-3", "train.total_steps=500", f"run_dir={weight}")
        return records(str(weight))[-1]["train/roughness"]

    assert roughness(100) < roughness(0) / 5


@pytest.mark.parametrize("name", ["float64", "discrete", "nested", "image and vector"])
def test_an_encoder_gets_each_part_in_the_shape_that_it_was_told(name):
    def weights(steps):
        settings = f"algo.encoder={PARTS}:EveryPart", f"train.total_steps={steps}", "resume=true"
        small_run(*settings, "env.id=null", make_env=lambda: Sampled(OBSERVATION_SPACES[name]))
        state = checkpoint()["learner"]
        return [state[f"critic.encoders.0.{layer}.weight"] for layer in ("frozen", "summary")]

    assert list(map(torch.equal, weights(102), weights(104))) == [True, False]
    assert load_policy("run")(OBSERVATION_SPACES[name].sample()).shape == (2,)


@pytest.mark.parametrize("name", [f"{PARTS}:Cautious", f"{PARTS}:OwnStep", "offpolicy:TD3"])
def test_a_subclass_has_its_algorithms_defaults(name):
    ours, own = (load([f"algo.name={x}"], find_learner=True) for x in ("td3", name))
    own.algo.name = "td3"
    assert own == ours


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo.network=resdual", "did you mean residual?"),
        ("algo.target_critics=3", "is above algo.critics"),
        ("algo.encoder=nowhere:Encoder", "cannot be imported"),
        ("algo.network=threading:Thread", "subclass of torch.nn.Module"),
        (f"algo.encoder={PARTS}:Plain", "Plain((3,)), which fails"),
        (f"algo.network={PARTS}:Squeezed", "gives float32 [3] for a batch of 3"),
        (f"algo.encoder={PARTS}:Recurrent", "gives a tuple"),
        (f"algo.network={PARTS}:WithDropout", "draws random numbers"),
        (f"algo.name={PARTS}:DrawsInTorch", 'batch["noise"]'),
        (f"algo.name={PARTS}:DrawsInPython", "draws random numbers"),
        (f"algo.network={PARTS}:Counting", "would lose acting.network.mlp.members.0.calls"),
        (f"algo.encoder={PARTS}:Unregistered", "frequencies"),
        (f"algo.network={PARTS}:InAList", "would lose acting.network.mlp.members.0.layers"),
        (f"algo.network={PARTS}:Unstorable", "only tensors and plain data"),
        (f"algo.name={PARTS}:Untrained", "nothing trains its parameter extra.weight"),
        (f"algo.name={PARTS}:LossByRow", "compute_actor_loss gives a loss that is a tensor of"),
        (f"algo.name={PARTS}:LossAlone", "Return the loss and a dict of metrics"),
        (f"algo.name={PARTS}:DetachedLoss", "a loss without a gradient"),
        (f"algo.name={PARTS}:TargetColumn", "[16, 1], and must give the shape [16]"),
        (f"algo.name={PARTS}:LogRows", "did you mean LogsRows?"),
        (f"algo.name={PARTS}:OwnCriticLoss algo.batch_norm=true", "leaves out the statistics"),
        (f"algo.network={PARTS}:Squeezed algo.batch_norm=true", "a network of your own"),
        (f"algo.name={PARTS}:Misspelt", "users_parts.py"),
        (f"algo.name={PARTS}:Cautious env.id=CartPole-v1", "needs continuous actions"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_training(words, message, capsys):
    assert main(["train", *small_words("compile=auto", *words.split())]) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_dropout_trains_once_compiling_is_off():
    assert small_run(f"algo.network={PARTS}:WithDropout", "train.total_steps=110").updates == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ReadsAValue", "reads a tensor's value"),
        ("ReadsTheCount", "reads self.updates"),
        ("AnnealsInPython", "Python value that changes"),
        ("DrawsFromItsOwn", "Python value that changes"),
        ("AssignsABuffer", "assigns to average"),
    ],
)
def test_what_no_graph_can_stand_for_runs_eagerly_with_one_warning(name, cause, capsys):
    assert small_run(f"algo.name={PARTS}:{name}", "compile=true").updates == 50
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "warning" in line]
    assert cause in warning
    assert not records()[-1]["time/compiled"]


def test_a_stored_file_cannot_call_what_is_no_module():
    small_run("train.total_steps=101")
    content = read_stored(path := checkpoint_folders(Path("run"))[0] / STATE)
    content["settings"]["network"] = "threading:Thread"
    torch.save(content, path)
    with pytest.raises(ConfigError, match=r"subclass of torch\.nn\.Module"):
        load_policy("run")


def test_a_class_that_no_longer_fits_its_weights_is_named(monkeypatch):
    small_run(f"algo.network={PARTS}:Plain", "train.total_steps=101")
    monkeypatch.setattr(f"{PARTS}.Plain", sys.modules[PARTS].Wide)
    for use in (lambda: load_policy("run"), lambda: resume("train.total_steps=110")):
        with pytest.raises(ConfigError, match=f"do not fit {PARTS}:Plain"):
            use()


@pytest.mark.parametrize("shared", ["false", "true"])
def test_a_frozen_backbone_keeps_its_statistics_and_the_rest_does_not(shared):
    encoder = "algo.encoder=tests.users_parts:Pretrained", f"algo.shared_encoder={shared}"
    small_run("env.id=tests.envs:Spot-v0", *encoder, "train.total_steps=110")
    means = {name: x for name, x in checkpoint()["learner"].items() if "running_mean" in name}
    assert len(means) > 1
    assert all(x.any() != name.endswith(".0.1.running_mean") for name, x in means.items())


@pytest.mark.slow
def test_a_subclasss_target_is_right_under_batch_normalisation():
    settings = "algo={batch_norm: true, gamma: 0.5, tau: 0.2, lr: 0.01}", "train.total_steps=400"
    small_run(f"algo.name={PARTS}:OwnTarget", "env.id=tests.envs:Counter-v0", *settings)
    assert records()[-1]["train/q"] == pytest.approx(2, abs=0.1)
    state = checkpoint()["learner"]
    ours, targets = (state[f"{side}.mlp.layers.0.mean"] for side in ("critic", "target_critic"))
    torch.testing.assert_close(targets, ours, atol=0.2, rtol=0.1)


@pytest.mark.parametrize("first", ["Plain", "Extended"])
def test_init_from_names_the_weights_that_do_not_match(first, monkeypatch):
    small_run(f"algo.network={PARTS}:{first}", "train.total_steps=101")
    other = getattr(sys.modules[PARTS], "Plain" if first == "Extended" else "Extended")
    monkeypatch.setattr(f"{PARTS}.{first}", other)
    with pytest.raises(ConfigError, match=r"init_from: .*members.0.gain"):
        small_run(f"algo.network={PARTS}:{first}", "init_from=run", "run_dir=next")


def test_init_from_says_that_another_trainers_file_is_not_supported():
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    with pytest.raises(ConfigError, match=r"Stable-Baselines3's.*not supported"):
        small_run("init_from=model.zip")
