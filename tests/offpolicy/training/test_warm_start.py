import pytest
import torch

from offpolicy import ConfigError, load_policy
from tests.helpers import checkpoint, resume, small_run

OBS = [0.6, 0.8, -1.0]


@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.slow
def test_an_actor_goes_on_beside_other_critics_and_stays_until_they_are_warm(algo):
    same = f"algo={{name: {algo}, actor_hidden: [8], normalize_obs: true, weight_decay: 0.1}}"
    small_run(same, "run_dir=first", "eval.episodes=1", "eval.max_steps=5", "seed=1")
    start = "init_from=first/checkpoints/best.pt", "init_parts=actor", "train.critic_warmup=61"
    small_run(same, *start, "algo.hidden=24", "algo.critics=3", "algo.lr_schedule=linear")
    before = checkpoint()["learner"]
    resume("train.total_steps=161")
    assert load_policy("run")(OBS) == load_policy("first")(OBS)
    after = checkpoint()["learner"]
    assert not after["critic.mlp.layers.0.weight"].equal(before["critic.mlp.layers.0.weight"])
    if algo == "sac":
        assert after["temperature.log_alpha"] == 0
    else:
        name = "mlp.layers.0.weight"
        torch.testing.assert_close(after[f"target_actor.{name}"], after[f"acting.network.{name}"])
    resume("train.total_steps=200")
    weights = "acting.network.mlp.layers.0.weight"
    assert not checkpoint()["learner"][weights].equal(after[weights])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo.hidden=8", "its actor is not that of this run"),
        ("algo.name=td3", "its actor is not that of this run"),
        ("env.action_low=-1", "its actor has"),
        ("init_from=null", "set that too"),
        (
            "train.critic_warmup=5 algo.name=examples.ddpg:DDPG init_parts=all init_from=null",
            "cannot hold",
        ),
    ],
)
def test_an_actor_that_does_not_fit_is_refused(words, message):
    small_run("run_dir=first", "train.total_steps=1")
    with pytest.raises(ConfigError, match=message):
        small_run("init_from=first", "init_parts=actor", *words.split())
