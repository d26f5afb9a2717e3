import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.support.tree import map_leaves
from offpolicy import SAC, ConfigError, ReplayBuffer, TrainingError, load_policy, train
from offpolicy.commands.main import main
from offpolicy.storage.run_folder import checkpoint_folders
from offpolicy.training.stores.batch_source import BatchSource
from offpolicy.training.stores.mix import MixedSource, row_counts
from tests import robots
from tests.envs import Reach, Scripted, Supervised
from tests.helpers import CUDA, SMALL, checkpoint, records, resume, small_run, stored_replay
from tests.recordings import d4rl_arrays, write_hdf5, write_npz

COUNTER = {"env": {"id": "tests.envs:Counter-v0", "kwargs": {"low": -0.05, "high": 0.05}}}
DEMOS = COUNTER, "demos.path=demos.npz"
SUPERVISED = "env.id=tests.envs:Supervised-v0", "env.intervention_key=human.action"


@pytest.fixture(autouse=True)
def demos_file():
    write_npz("demos.npz", d4rl_arrays())


@pytest.fixture
def drawn(monkeypatch):
    """Returns a function that gives all batches since its last call, stacked."""
    blocks, original = [], MixedSource.sample_block

    def sample_block(*arguments):
        blocks.append((result := original(*arguments))[0])
        return result

    def take():
        joined = map_leaves(lambda *columns: torch.cat(columns).cpu(), *blocks)
        blocks.clear()
        return joined

    monkeypatch.setattr(MixedSource, "sample_block", sample_block)
    return take


def stored_demos():
    return ReplayBuffer.load("run/checkpoints/demonstrations.npz")


def stored_corrections(run_dir="run"):
    return ReplayBuffer.load(checkpoint_folders(Path(run_dir))[0] / "corrections.npz")


@pytest.mark.parametrize(
    ("share", "held", "expected"),
    [
        (0.25, (9, 9, 0), [75, 25, 0]),
        (0.25, (0, 9, 0), [0, 100, 0]),
        (0.25, (9, 0, 0), [100, 0, 0]),
        (0.5, (9, 40, 10), [50, 40, 10]),
        (0.5, (9, 9999, 1), [50, 49, 1]),
        (0.5, (9, 20, 1, 79), [50, 9, 1, 40]),
        (0.001, (9, 9, 0), [99, 1, 0]),
        (0.999, (9, 9, 0), [1, 99, 0]),
        (0.0, (9, 9, 0), [100, 0, 0]),
    ],
)
def test_each_ring_gets_its_rows(share, held, expected):
    assert row_counts(100, share, *held) == expected


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("backend", ["host", "pinned", "resident"])
def test_demos_keep_their_share_and_their_returns_after_the_replay_has_wrapped(
    backend, device, drawn
):
    settings = "demos.share=0.25", "replay.capacity=110", "algo.n_step=2", "algo.gamma=0.5"
    small_run(*DEMOS, *settings, "env.history=2", f"replay.transfer={backend}", f"device={device}")
    batches = drawn()
    obs, shown = batches["obs"][..., -1, 0], batches["demos"] == 1
    assert shown.sum(1).tolist() == [4] * 50
    assert shown.equal(obs >= 100)
    assert obs[shown].unique().tolist() == d4rl_arrays()["observations"][:, 0].tolist()
    last = torch.isin(obs, torch.tensor([103, 202, 304]))
    assert batches["rewards"][shown].equal(torch.where(last, -obs, -1.5 * obs - 0.5)[shown])
    assert batches["next_obs"][..., -1, 0][shown].equal((obs + 2 - 1 * last)[shown])
    assert batches["obs"][..., 0, 0][shown].equal((obs - 1 * (obs % 100 > 0))[shown])


def test_only_the_replay_leans_to_recent_rows(monkeypatch):
    ages, original = {}, BatchSource.sample_rows

    def sample_rows(source, *arguments):
        rows, serials = original(source, *arguments)
        ages.setdefault(len(source) == 12, []).extend(1 - (serials + 0.5) / len(source))
        return rows, serials

    monkeypatch.setattr(BatchSource, "sample_rows", sample_rows)
    small_run(*DEMOS, "replay.recent=1")
    assert np.mean(ages[True]) == pytest.approx(1 / 2, abs=0.05)  # the 12 demonstrated rows
    assert np.mean(ages[False]) == pytest.approx(1 / 9, abs=0.02)


def test_several_sources_are_joined_and_prefill_takes_them_too(drawn):
    write_hdf5("more.hdf5", d4rl_arrays(start=1000))
    result = small_run(COUNTER, "demos.path=demos.npz,more.hdf5", "replay.prefill=more.hdf5")
    batches = drawn()
    assert len(batches["obs"][batches["demos"] == 1].unique()) == 24
    assert stored_replay()[1]["actions"].item() == pytest.approx(0.2)
    assert result.updates == 62


@pytest.mark.slow
def test_priorities_go_back_to_their_own_ring_and_outlast_a_resume(drawn):
    arrays = d4rl_arrays() | {"rewards": 1000.0 * (np.arange(12) == 5)}
    write_npz("demos.npz", arrays)
    small_run(*DEMOS, "replay.sampler=prioritized", "replay.priority_exponent=1")
    weights = checkpoint()["run"]["demos_priorities"][0]
    assert weights.argmax() == 5
    drawn()
    resume("train.total_steps=152")
    batches = drawn()
    assert (batches["obs"][batches["demos"] == 1] == 201).float().mean() > 0.5


@pytest.mark.slow
def test_hindsight_relabels_demonstrations_too(drawn):
    small_run("env.id=tests.envs:Reach-v0", "run_dir=source")
    assert main(["collect", "source", "goals.npz", "--steps", "60", "--actions", "random"]) == 0
    small_run("env.id=tests.envs:Reach-v0", "demos.path=goals.npz", "replay.hindsight=1")
    batches, reached = drawn(), ReplayBuffer.load("goals.npz")[:]["next_obs"]["achieved_goal"]
    shown, goals = batches["demos"] == 1, batches["obs"]["desired_goal"]
    assert torch.isin(goals[shown], reached).all()
    paid = Reach().compute_reward(batches["next_obs"]["achieved_goal"].numpy(), goals.numpy(), {})
    assert np.array_equal(batches["rewards"], paid)


@pytest.mark.slow
def test_a_run_resumes_after_its_source_has_gone_and_stores_it_once(drawn):
    small_run(*DEMOS, "checkpoint.every=50", "algo.normalize_obs=true", "checkpoint.replay=false")
    stored = Path("run/checkpoints/demonstrations.npz")
    written, before = stored.stat().st_mtime_ns, drawn()
    os.rename("demos.npz", "gone.npz")
    resume("train.total_steps=300", "demos.path=elsewhere/demos.npz")
    after = drawn()
    assert after["obs"][after["demos"] == 1].unique().equal(before["obs"].unique()[-12:])
    assert (list(Path("run").rglob("*.npz")), stored.stat().st_mtime_ns) == ([stored], written)
    with pytest.raises(ConfigError, match=r"demos\.path was"):
        resume("train.total_steps=400", "demos.path=gone.npz")
    stored.write_bytes(stored.read_bytes()[:-30])
    with pytest.raises(ConfigError, match=r"demonstrations\.npz.*remove that file"):
        resume("train.total_steps=400")
    stored.unlink()
    os.rename("gone.npz", "demos.npz")
    assert resume("train.total_steps=310", "demos.path=demos.npz").env_steps == 310
    assert len(ReplayBuffer.load(stored)) == 12


@pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_offline_updates_come_first_and_count_as_steps_of_the_records(count, drawn):
    offline = "train.offline_updates=120", "checkpoint.every=100", "checkpoint.keep=9"
    evaluation = "eval.every=100", "eval.episodes=1", f"collectors.count={count}"
    result = small_run(*DEMOS, *offline, *evaluation)
    assert (result.env_steps, result.updates) == (150, 170)
    assert drawn()["demos"].sum(1).tolist() == [16] * 120 + [8] * 50
    found = [(one["step"], one["time/env_steps"], one["train/n_updates"]) for one in records()]
    assert found[:3] == [(50, 0, 50), (100, 0, 100), (150, 30, 120)]
    assert found[3:] == [(200, 80, 120), (250, 130, 150), (270, 150, 170)]
    assert [one["step"] for one in records() if "eval/mean_reward" in one] == [100, 200, 270]
    assert checkpoint_folders(Path("run"))[-1].name == "0001-step-0"


@pytest.mark.slow
def test_an_offline_run_repeats_after_a_resume_and_can_go_on_online():
    offline = *DEMOS, "td3", "algo.bc_weight=0.4", "train.total_steps=0", "algo.normalize_obs=true"
    small_run(*offline, "train.offline_updates=200", "run_dir=whole")
    small_run(*offline, "train.offline_updates=150", on_metrics=lambda one: one["step"] < 100)
    assert resume().updates == 150
    result = resume("train.offline_updates=200")
    assert (result.status, result.env_steps, result.updates) == ("finished", 0, 200)
    torch.testing.assert_close(checkpoint()["learner"], checkpoint("whole")["learner"])
    assert resume("train.total_steps=120").updates == 220
    with pytest.raises(ConfigError, match="only until the first env step"):
        resume("train.offline_updates=300")


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_cloning_gives_the_demonstrated_action(algo):
    write_npz("demos.npz", d4rl_arrays(start=1) | {"actions": np.full(12, -0.03)})
    settings = *DEMOS, algo, "train.total_steps=0", "train.offline_updates=150", "algo.lr=0.01"
    for weight in (0, 100):
        small_run(*settings, f"algo.bc_weight={weight}", f"run_dir={weight}")
        error = abs(load_policy(str(weight))([[1.0], [3.0], [6.0]]) + 0.03).max()
        assert (error < 0.004) == bool(weight)


class OwnActorLoss(SAC):
    def compute_actor_loss(self, batch, state, next_state):
        loss = self.policy_actions(state).mean()
        return loss, {"entropy": loss.detach()}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["train.offline_updates=5"], "nothing to learn from"),
        (["train.total_steps=0"], "at least 1"),
        ([*DEMOS, "demos.share=0"], "never be drawn"),
        ([*SUPERVISED, "env.action_repeat=2"], "drop it"),
        (["demos.path=none.npz"], "demos.path.*No such file.*none.npz"),
        (["demos.path=demos.npz"], r"demos.npz, episode 0: observations has the shape \(1,\)"),
        ([*DEMOS, "algo.bc_weight=1", f"algo.name={__name__}:OwnActorLoss"], "leaves out"),
        ([*SUPERVISED, "env.kwargs.applied=[1, 2]", "env.kwargs.always_reports=true"], "shape"),
    ],
)
def test_bad_input_is_named_before_training(settings, message):
    with pytest.raises(ConfigError, match=message):
        small_run(*settings)
    assert not Path("run").exists()


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_the_preset_runs_with_demonstrations_and_warns_without(algo, capsys):
    train("demos", SMALL, algo, *DEMOS)
    assert "train/bc_loss" in records()[-1]
    assert "nothing to imitate" not in capsys.readouterr().err
    train("demos", SMALL, algo, "run_dir=without")
    assert "train/bc_loss" not in records("without")[-1]
    assert "nothing to imitate" in capsys.readouterr().err


@pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_sources_are_held_against_the_envs_own_steps(count, capsys):
    """Nothing declares that `Counter` times out after three steps."""
    write_npz("demos.npz", d4rl_arrays(lengths=(3, 3), terminated=(0, 1)))
    small_run(*DEMOS, f"collectors.count={count}")
    assert "2 of its terminations come just at the time limit" in capsys.readouterr().err
    assert stored_demos()[:]["truncated"].sum() == 2


def test_a_box_that_the_env_itself_leaves_is_not_held_against_its_recordings():
    def make(scale):
        box = gym.spaces.Box(0, 1, (1,))
        env = gym.make("tests.envs:Counter-v0", low=-0.05, high=0.05, disable_env_checker=True)
        return gym.wrappers.TransformObservation(env, lambda obs: scale * obs, box)

    with pytest.raises(ConfigError, match="far outside the env's Box"):
        small_run("demos.path=demos.npz", make_env=lambda: make(0.1))
    assert small_run("demos.path=demos.npz", make_env=lambda: make(100)).updates == 50


@pytest.mark.slow
def test_collected_rows_keep_their_meaning_under_other_bounds_and_another_repeat():
    small_run("run_dir=source", "env.action_low=-1", "env.action_high=1", "env.action_repeat=2")
    assert main(["collect", "source", "rows.npz", "--steps", "100"]) == 0
    with pytest.raises(ConfigError, match=r"held for 2 frames.*env.action_repeat=2"):
        small_run("demos.path=rows.npz")
    small_run("demos.path=rows.npz", "env.action_repeat=2")
    recorded = ReplayBuffer.load("rows.npz")[:]
    torch.testing.assert_close(stored_demos()[:]["actions"], recorded["actions"] / 2)
    replay = checkpoint_folders(Path("source"))[0] / "replay.npz"
    with pytest.raises(ConfigError, match=r"change within the 4 frames"):
        small_run(f"replay.prefill={replay}", "env.action_repeat=4", "run_dir=other")


@pytest.mark.slow
def test_the_keys_of_the_demos_section_reach_the_reader():
    arrays = {"hand": np.arange(4.0), "actions": np.zeros(4)}
    write_npz("one, (2).npz", arrays)
    keys = "demos.keys.obs=hand", "demos.reward=last_step", "demos.endings=terminal"
    small_run(COUNTER, "demos.path=one, (2).npz", *keys)
    assert stored_demos()[:]["rewards"].tolist() == [0, 0, 0, 1]
    small_run(COUNTER, "replay.prefill=one, (2).npz", *keys, "run_dir=prefilled")
    assert stored_replay("prefilled")[:4]["rewards"].tolist() == [0, 0, 0, 1]
    with pytest.raises(ConfigError, match=r"demos.keys names 'arm'.*\['obs'\]"):
        small_run(*DEMOS, "demos.keys.arm=hand", "run_dir=other")


@pytest.mark.slow
def test_a_source_that_was_edited_is_named_on_every_resume_until_it_is_read_again(capsys):
    small_run(*DEMOS)
    resume("train.total_steps=151")
    assert "written to" not in capsys.readouterr().err
    write_npz("demos.npz", d4rl_arrays(lengths=(2, 2)))
    for steps in (152, 153):
        resume(f"train.total_steps={steps}")
        assert "demos.npz has been written to" in capsys.readouterr().err
    os.remove("run/checkpoints/demonstrations.npz")
    for steps in (154, 155):
        resume(f"train.total_steps={steps}")
    assert len(stored_demos()) == 4 and "written to" not in capsys.readouterr().err


def test_a_correction_that_overshoots_is_clipped_and_counted_unless_it_is_no_action():
    small_run(*SUPERVISED, "env.kwargs.applied=[4.5]")
    assert stored_corrections()[:]["actions"].unique().tolist() == [1]
    assert records()[-1]["rollout/clipped_corrections"] == 1
    for applied, message in (("[13]", r"is \[13.0\], which is no action"), ("true", "is a flag")):
        with pytest.raises(TrainingError, match=f"step 3: the info's human.action {message}"):
            small_run(*SUPERVISED, f"env.kwargs.applied={applied}", f"run_dir={applied}")


@pytest.mark.parametrize("native", [False, True])
def test_a_key_that_never_appears_is_said_with_those_that_do(native, capsys):
    settings = (
        "env.vectorization=native" if native else "seed=1",
        "train.total_steps=310",
        "train.learning_starts=300",
    )
    for key in ("human.action", "teleop"):
        make_env = batched("SameStep") if native else None
        small_run(
            *SUPERVISED,
            *settings,
            f"env.intervention_key={key}",
            f"run_dir={key}",
            make_env=make_env,
        )
        said = capsys.readouterr().err
        assert (f"no info has had env.intervention_key={key}" in said) == (key == "teleop")
    assert "'height'" in said


def test_a_takeover_without_its_action_stops_the_run():
    info = {"info": {"is_intervention": True, "teleop_action": [0.5]}}
    with pytest.raises(
        ConfigError, match=r"no action under env.intervention_key=old.*teleop_action"
    ):
        small_run("env.intervention_key=old", make_env=lambda: Scripted(lambda _: info))


class SometimesHelped(Scripted):
    """The person succeeds, in one of every so many episodes, and the policy never does."""

    def __init__(self, every):
        helped = {"reward": 9.0, "info": {"person": [0.5], "is_success": True}}
        super().__init__(
            lambda now: (
                helped if now["steps"] % (10 * every) == 0 else {"info": {"is_success": False}}
            )
        )


@pytest.mark.parametrize("every", [1, 2])
def test_helped_episodes_count_for_no_score(every):
    settings = (
        "env.intervention_key=person",
        "eval={episodes: 4, every: 50}",
        "train.stop_return=12",
    )
    result = small_run(*settings, make_env=lambda: SometimesHelped(every))
    last = records()[-1]
    assert (result.reason, last["eval/intervention_share"]) == (
        "total_steps",
        pytest.approx(1 / every, abs=0.3),
    )
    scores = [
        last.get(tag) for tag in ("eval/mean_reward", "eval/success_rate", "rollout/success_rate")
    ]
    assert scores == ([None] * 3 if every == 1 else [10, 0, 0])
    assert Path("run/checkpoints/best.pt").exists() == (every == 2)


def batched(mode):
    return lambda: gym.vector.SyncVectorEnv([Supervised] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("settings", "make_env"),
    [
        ([], None),
        (["env.num_envs=3", "env.kwargs.always_reports=true"], None),
        (["env.vectorization=native"], batched("SameStep")),
        (["env.vectorization=native"], batched("NextStep")),
        pytest.param(
            ["env.num_envs=3", "env.vectorization=shmem", "collectors.count=1"],
            None,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_corrections_are_stored_and_drawn_as_demonstrations(settings, make_env, drawn):
    small_run(*SUPERVISED, *settings, "algo.n_step=3", "algo.gamma=0.5", make_env=make_env)
    rows, batches = stored_replay()[:], drawn()
    gaps = (4 * rows["actions"] - rows["obs"])[:, 0].abs()
    assert gaps[rows["rewards"] == 1].max() < 1e-3  # the policy may happen to agree with the person
    assert rows["corrected"].equal(gaps == 0)
    assert len(stored_corrections()) == rows["corrected"].sum()
    shown = batches["demos"] == 1
    assert shown.sum(1).unique().tolist() == [8]
    columns = (batches[name][shown].reshape(-1).tolist() for name in ("obs", "next_obs", "rewards"))
    found = set(zip(*columns, strict=True))
    assert {(2, 4, 1.5), (3, 4, 1)} <= found <= {(2, 4, 1.5), (3, 4, 1), (2, 3, 1)}
    assert records()[0]["rollout/intervention_share"] == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("history", [[], ["env.history=4", "env.history_actions=true"]])
def test_corrections_are_bounded_and_outlast_the_replay_and_a_resume(history):
    limits = "replay.capacity=130", "demos.max_corrections=100", "checkpoint.replay=false"
    small_run(*SUPERVISED, *limits, *history, "env.num_envs=2", "train.total_steps=108")
    first = stored_corrections()[:]
    assert len(first["rewards"]) == 36
    resume("train.total_steps=109")
    torch.testing.assert_close(stored_corrections()[:], first)
    resume("train.total_steps=500", "train.updates_per_step=0.1")
    rows = stored_corrections()[:]
    if history:
        assert 30 < len(rows["rewards"]) < 100
        windows = set(map(tuple, rows["next_obs"]["obs"][..., 0].tolist()))
        assert windows == {(0, 1, 2, 3), (1, 2, 3, 4)}
        assert set(map(tuple, rows["obs"]["obs"][..., 0].tolist())) == {(0, 0, 1, 2), (0, 1, 2, 3)}
        assert rows["next_obs"]["history_actions"][:, -1].equal(rows["actions"])
    else:
        assert len(rows["rewards"]) == 100


ARM = "env.id=tests.robots:Arm", "env.actor_keys=agent_pos", "env.critic_keys=agent_pos"
ARM += "env.base_policy=tests.robots:timid", "env.residual_scale=1", "algo.spread=0.4"


def stored_successes():
    return ReplayBuffer.load(checkpoint_folders(Path("run"))[0] / "successes.npz")


@pytest.mark.parametrize("more", ["env.num_envs=3", "env.history=2"])
def test_whole_episodes_that_succeed_join_the_demonstrations_and_outlast_a_resume(more, drawn):
    small_run(*ARM, more, "demos.max_successes=1000", "algo.bc_weight=1")
    assert drawn()["demos"][-1].mean() == 0.5
    resume("train.total_steps=240")
    kept, replay = stored_successes(), stored_replay()
    episodes = [replay.episode(one) for one in replay.episode_ids()]
    good = [rows["actions"] for rows in episodes if rows["rewards"][-1] == 1]
    assert 3 < len(good) == len(kept.episode_ids()) < len(episodes) - 3
    assert kept[:]["actions"].flatten().sort()[0].equal(torch.cat(good).flatten().sort()[0])


@pytest.mark.parametrize(
    ("first", "last", "kept"), [(-1, 2.8, True), (-1, 3.2, False), (0.5, 0.2, False)]
)
def test_demonstrations_tell_what_a_success_is_paid(first, last, kept):
    robots.save_episodes("shown.npz")
    arrays = dict(np.load("shown.npz"))
    paid = {name: np.where(x, last, first) for name, x in arrays.items() if "rewards" in name}
    np.savez("shown.npz", **arrays | paid)
    small_run(*ARM, "demos.path=shown.npz", "demos.max_successes=1000")
    assert bool(len(stored_successes())) == kept


def test_an_episode_that_is_paid_throughout_is_no_success():
    small_run(COUNTER, "demos.max_successes=1000")
    assert stored_replay()[:]["rewards"].min() > 0 == len(stored_successes())


def test_too_few_successes_to_hold_an_episode_are_refused():
    with pytest.raises(ConfigError, match="max_successes must be at least 100"):
        small_run(COUNTER, "demos.max_successes=99")
