import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from learners.actor_critic import ActorCritic
from learners.blocks import unstack
from offpolicy import ConfigError, load_policy
from offpolicy.monitoring.progress import advice
from tests.helpers import CUDA, checkpoint, records, small_run, stored_replay

COUNTER = "env.id=tests.envs:Counter-v0"


@pytest.fixture
def batches(monkeypatch):
    """Every batch that the learner is given."""
    seen, update_block = [], ActorCritic.update_block

    def watched(learner, block, should_stop):
        seen.extend(unstack({name: block[name].clone() for name in ("actions", "rewards")}))
        return update_block(learner, block, should_stop)

    monkeypatch.setattr(ActorCritic, "update_block", watched)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 4, 32])
@pytest.mark.parametrize(("collectors", "delay"), [(0, 0), (1, 0), (2, 0.001)])
def test_a_quarter_update_a_step(num_envs, collectors, delay):
    summary = small_run(
        COUNTER, f"env.kwargs.delay={delay}", f"env.num_envs={num_envs}",
        f"collectors.count={collectors}", "train.updates_per_step=0.25", "train.total_steps=1100",
    )  # fmt: skip
    assert summary.env_steps == len(stored_replay()) == -(-1100 // num_envs) * num_envs
    assert summary.updates == (summary.env_steps - 100) // 4
    assert summary.episodes == stored_replay()[:]["dones"].sum()
    for record in records():
        assert record["train/n_updates"] == max(record["step"] - 100, 0) // 4


def test_a_policy_delay_of_two_gives_half_as_many_actor_updates():
    small_run("td3", "env.num_envs=4", "train.total_steps=200")
    state = checkpoint()["learner"]
    assert (state["critic_optimizer.steps"], state["actor_optimizer.steps"]) == (100, 50)


def test_each_update_gets_a_batch_of_its_own(batches):
    assert small_run("train.updates_per_step=4", "train.total_steps=110").updates == 40
    assert len({tuple(batch["rewards"].tolist()) for batch in batches}) == 40


@pytest.mark.slow
def test_four_collectors_share_one_warm_up_and_have_their_own_seeds(monkeypatch):
    from offpolicy.training.stores.batch_source import BatchSource

    held, original = [], BatchSource.sample_block
    monkeypatch.setattr(
        BatchSource,
        "sample_block",
        lambda feed, *a: held.append(len(feed._ring)) or original(feed, *a),
    )
    small_run(
        "collectors.count=4",
        "env.num_envs=2",
        "env.max_episode_steps=10",
        "train.learning_starts=1000",
        "train.total_steps=1020",
    )
    assert held[0] > 1000
    rows = stored_replay()[:]
    starts = rows["obs"][rows["steps"] == 0]
    assert len(starts.unique(dim=0)) == len(starts) >= 100


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_inline_runs_repeat_bit_for_bit(algo):
    def run(folder, seed):
        settings = ("env.num_envs=2", "algo.normalize_obs=true", "train.total_steps=200")
        small_run(algo, f"run_dir={folder}", f"seed={seed}", *settings)
        return stored_replay(folder).flat(slice(None)), checkpoint(folder)["learner"]

    before = torch.get_rng_state()
    first = run("first", 1)
    assert torch.get_rng_state().equal(before)
    torch.testing.assert_close(run("second", 1), first, rtol=0, atol=0)
    assert not run("third", 2)[0][:10].equal(first[0][:10])


@pytest.mark.slow
def test_published_weights_reach_every_collector_within_the_lead(monkeypatch):
    def become_constant(learner, batch):
        learner.updates += 1
        last = learner.actor.mlp.layers[-1]
        last.weight.data.zero_()
        last.bias.data.fill_(np.arctanh(0.5))
        return {"errors": batch["rewards"], "q": torch.zeros(())}

    monkeypatch.setattr(ActorCritic, "update", become_constant)
    small_run(
        "td3",
        "algo.exploration_noise=0",
        "collectors.count=2",
        "collectors.max_lead=20",
        "train.total_steps=600",
    )
    constant = (stored_replay()[:]["actions"][:, 0] - 0.5).abs() < 1e-6
    assert not constant[:100].any()
    assert (~constant[100:]).sum() <= 20
    lags = [record["pacing/policy_lag"] for record in records() if "pacing/policy_lag" in record]
    assert 0 < max(lags) <= 20


@pytest.mark.slow
def test_without_a_lead_collectors_never_wait_and_the_updates_follow():
    summary = small_run("collectors.count=1", "collectors.max_lead=null", "train.total_steps=600")
    assert summary.updates == 500
    assert next(r for r in records() if r["step"] == 400)["replay/fill"] == 600 / 5000


def test_the_replay_stays_raw_and_each_frame_counts_once():
    small_run(
        COUNTER,
        "env.kwargs.length=50",
        "algo.normalize_obs=true",
        "eval.episodes=2",
        "eval.every=50",
    )
    obs, state = stored_replay()[:]["obs"], checkpoint()["policy"]
    assert obs[:, 0].tolist() == list(range(50)) * 3
    assert state["inputs.normalizer._extra_state"]["count"] == 150
    assert state["inputs.normalizer.mean"] == 24.5


@pytest.mark.slow
def test_each_checkpoint_reproduces_the_actions_of_its_moment():
    settings = (
        COUNTER,
        "env.kwargs.length=1000",
        "algo.normalize_obs=true",
        "train.learning_starts=20",
    )
    small_run(*settings, "checkpoint.every=100", "train.total_steps=200", "collectors.max_lead=1")
    small_run(*settings, "run_dir=short", "train.total_steps=100", "collectors.max_lead=1")
    early, late = (load_policy(path)([70.0]) for path in sorted(Path("run/checkpoints").iterdir()))
    assert early == load_policy("short")([70.0]) != late


def test_records_reach_tensorboard_with_the_tags_that_people_know():
    small_run(
        COUNTER, "env.kwargs.length=10", "eval.episodes=2", "eval.every=100", "log.info_keys=height"
    )
    events = EventAccumulator("run").Reload()
    last = {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"]}
    lengths = (
        "rollout/ep_rew_mean",
        "rollout/ep_len_mean",
        "eval/mean_reward",
        "eval/mean_ep_length",
    )
    assert [last[tag] for tag in lengths] == [10] * 4
    assert (last["rollout/success_rate"], last["eval/success_rate"], last["info/height"]) == (
        1,
        1,
        2,
    )
    assert {"time/fps", "train/actor_loss", "train/critic_loss", "train/ent_coef"} <= last.keys()
    assert [event.step for event in events.Scalars("eval/mean_reward")] == [100, 150]
    assert [record["step"] for record in records()] == [50, 100, 150]


def test_losses_are_logged_though_no_episode_ends():
    small_run()
    assert "train/critic_loss" in records()[-1]
    assert "rollout/ep_rew_mean" not in records()[-1]


@pytest.mark.parametrize("single", [False, True])
def test_best_pt_holds_the_weights_of_the_best_evaluation_and_not_the_newest(single, monkeypatch):
    def act_by_the_count(learner, batch):
        """An episode pays its action, which is highest after 20 updates."""
        learner.updates += 1
        last = learner.actor.mlp.layers[-1]
        last.weight.data.zero_()
        last.bias.data.fill_(np.arctanh(0.5 - abs(learner.updates - 20) / 100))
        return {}

    monkeypatch.setattr(ActorCritic, "update", act_by_the_count)
    small_run(
        "env={id: 'tests.envs:Probe-v0', kwargs: {kind: action}}", f"env.single_instance={single}",
        "eval={episodes: 1, every: 5}", "train.learning_starts=5", "train.total_steps=45",
    )  # fmt: skip
    assert torch.load("run/checkpoints/best.pt")["eval_return"] == pytest.approx(0.5)
    assert load_policy("run", best=True)([0.0]) == pytest.approx([0.5])
    assert load_policy("run")([0.0]) == pytest.approx([0.3])


@pytest.mark.slow
def test_the_timeline_has_a_lane_for_each_process():
    small_run("collectors.count=2", "log.trace=true", "train.total_steps=400")
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    lanes = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    slices = {(lanes[e["pid"]].split()[0], e["name"]) for e in events if e["ph"] == "X"}
    assert sorted(lanes.values()) == ["collector 0", "collector 1", "learner"]
    assert {
        ("collector", name) for name in ("env/step", "policy", "replay/add", "waiting")
    } <= slices
    learners = ("replay/sample_indices", "replay/sample", "transfer", "update", "waiting")
    assert {("learner", name) for name in learners} <= slices


@pytest.mark.parametrize(
    ("waits", "setting"),
    [((1, 9), "updates_per_step"), ((9, 1), "collectors.count"), ((4, 4), "collectors.max_lead")],
)
def test_the_last_lines_name_the_setting_that_would_help(waits, setting):
    assert setting in advice(1, True, 10, *waits)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("transfer", ["host", "pinned", "resident"])
def test_all_samplers_together_train_through_each_backend(transfer, device, batches, capsys):
    small_run(
        "env.id=tests.envs:Reach-v0", "env.actor_keys=observation,desired_goal", "algo.n_step=2",
        f"replay={{transfer: {transfer}, sampler: prioritized, hindsight: 0.5}}",
        f"device={device}", "compile=auto",
    )  # fmt: skip
    assert "warning" not in capsys.readouterr().err
    assert records()[-1]["time/compiled"] == (device == "cuda")
    rewards = torch.stack([batch["rewards"] for batch in batches])
    assert rewards[:, :8].mean() > rewards[:, 8:].mean() + 0.1
    with np.load(next(Path("run/checkpoints").glob("*/replay.npz"))) as content:
        assert len(np.unique(content["priorities"])) > 50


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_refused():
    with pytest.raises(ConfigError, match=r"no GPU.*device=cpu"):
        small_run("device=cuda")
