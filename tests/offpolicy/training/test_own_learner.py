import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from collectors.envs.spaces import Spaces
from examples.ddpg import DDPG
from learners.acceleration.fingerprint import fingerprint
from learners.sac import SAC
from learners.settings import Settings
from offpolicy import ConfigError, TrainingError, load_policy
from offpolicy.algorithms import make_learner
from offpolicy.commands.main import main
from offpolicy.storage.format import read_stored
from offpolicy.storage.run_folder import STATE, checkpoint_folders
from tests.helpers import ROOT, Command, checkpoint, records, small_run, small_words, stored_replay

pytestmark = pytest.mark.slow
FIELDS = ("obs", "actions", "rewards", "next_obs", "dones", "truncated")
OWN = "algo.name=examples.ddpg:DDPG"
HERE = "algo.name=tests.offpolicy.training.test_own_learner"


class Silent(DDPG):
    def update(self, batch):
        super().update(batch)


class Unstorable(DDPG):
    def state_dict(self):
        return {"scale": np.ones(2)}


class Counting(DDPG):
    rows = 0

    def observe(self, rows):
        self.rows += len(rows["obs"])

    def update(self, batch):
        return {"rows": self.rows}


class Scribbling(DDPG):
    def observe(self, rows):
        rows["obs"].fill_(7)


class TunedSAC(SAC):
    def step(self, batch, train_actor):
        return super().step(batch, train_actor) | {"mine": 1, "paid": batch["rewards"]}


class OwnUpdate(SAC):
    def update(self, batch):
        return self.step(self.with_noise(batch), train_actor=True) | {"mine": 1}


def test_observe_gets_copies():
    small_run(f"{HERE}:Scribbling")
    assert (stored_replay()[:]["obs"][:, :2].abs() <= 1).all()


def test_a_subclass_with_its_own_step_is_traced_like_any_other():
    small_run(f"{HERE}:TunedSAC", "algo.normalize_obs=true")
    assert (records()[-1]["train/mine"], records()[-1]["train/paid"] < 0) == (1, True)
    learner = make_learner(
        f"{__name__}:TunedSAC", Spaces.from_plain(checkpoint()["spaces"]), Settings(), "cpu"
    )
    batch = {name: x.contiguous() for name, x in stored_replay()[:8].items() if name in FIELDS}
    assert "mine" in fingerprint(learner, learner.with_noise(batch))


def test_a_subclass_with_its_own_update_trains_and_says_that_it_is_not_compiled(capsys):
    assert small_run(f"{HERE}:OwnUpdate", "compile=true").updates == 50
    assert records()[-1]["train/mine"] == 1
    assert capsys.readouterr().err.count("runs as it is written") == 1


def test_collectors_find_a_learner_in_the_working_directory_for_a_script_elsewhere():
    shutil.copy(ROOT / "examples" / "ddpg.py", "my_learner.py")
    Path("elsewhere").mkdir()
    Path("elsewhere/script.py").write_text(
        "import sys, gymnasium, offpolicy\n"
        "offpolicy.train(*sys.argv[1:], make_env=lambda: gymnasium.make('Pendulum-v1'))"
    )
    words = small_words("algo.name=my_learner:DDPG", "collectors.count=1")
    with Command(*words, python=["elsewhere/script.py"]) as command:
        assert command.finish() == 0, command.stderr


def test_the_ddpg_example_is_played_and_exported():
    summary = small_run(OWN, "eval.episodes=1", "run_dir=null")
    assert summary.run_dir.name.startswith("Pendulum-v1__DDPG__0")
    assert main(["eval", str(summary.run_dir), "--best"]) == 0
    assert main(["export", str(summary.run_dir), "policy.onnx"]) == 0
    assert load_policy(summary.run_dir)([1, 0, 0]).shape == (1,)


def test_it_resumes_with_its_own_settings_and_state():
    small_run(OWN, "algo.kwargs.actor_lr=0.02", "replay.sampler=prioritized")
    assert main(["resume", "run", "train.total_steps=170"]) == 0
    optimizer = checkpoint()["learner"]["own"]["actor_optimizer"]
    assert (optimizer["param_groups"][0]["lr"], optimizer["state"][0]["step"]) == (0.02, 70)
    assert "train/critic_loss" in records()[-1]


def test_observe_sees_each_row_once_and_metrics_may_be_plain_numbers():
    small_run(f"{HERE}:Counting", "log.every=1", "collectors.max_lead=0")
    assert records()[-1]["train/rows"] == 150


def test_metrics_are_optional_but_priorities_need_errors():
    assert small_run(f"{HERE}:Silent").updates == 50
    with pytest.raises(TrainingError, match="must return `errors`"):
        small_run(f"{HERE}:Silent", "replay.sampler=prioritized", "run_dir=other")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo.name=ddpg", "module:Class"),
        ("algo.name=nowhere:DDPG", "cannot be imported"),
        ("algo.name=examples.ddpg:mlp", "has no class mlp"),
        ("algo.name=examples.ddpg:Actor", "add update, policy"),
        (f"{OWN} algo.kwargs.actor_rl=1", "actor_rl"),
        ("algo.kwargs.actor_lr=1", "sac takes none"),
        (f"{HERE}:Unstorable", "only tensors and plain data"),
    ],
)
def test_a_learner_that_cannot_work_is_refused_before_training(words, message, capsys):
    assert main(["train", *small_words(*words.split())]) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_a_stored_file_cannot_call_what_is_no_learner():
    small_run(OWN)
    path = checkpoint_folders(Path("run"))[0] / STATE
    torch.save(read_stored(path) | {"algo": "threading:Thread"}, path)
    with pytest.raises(ConfigError, match="is no learner"):
        load_policy("run")


def test_the_optuna_example_prunes_through_on_metrics():
    from examples.tune_with_optuna import tune

    short = ("run_dir=null", "train.total_steps=160", "eval.every=40", "eval.episodes=1")
    trials = tune(8, *small_words(*short, "train.learning_starts=16")).trials
    pruned = [trial for trial in trials if trial.state.name == "PRUNED"]
    assert min(trial.last_step for trial in pruned) < 160
    assert trials[0].value == records(trials[0].user_attrs["run_dir"])[-1]["eval/mean_reward"]
