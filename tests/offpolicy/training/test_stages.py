"""Each stage must do the same to live steps, recorded ones, `load_policy` and the ONNX file."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

from collectors.support.tree import map_leaves
from examples import success_classifier
from offpolicy import ConfigError, ReplayBuffer, TrainingError, load_features, load_policy
from offpolicy.commands.main import main
from offpolicy.training.stores.batch_source import BatchSource
from offpolicy.training.stores.proposals import MovedProposals
from tests import robots
from tests.envs import Sampled, Scripted
from tests.helpers import VECTORIZATIONS, checkpoint, records, resume, small_run, stored_replay
from tests.robots import Arm, picture, save_episodes, timid

ARM, STATE = "env.id=tests.robots:Arm", ["env.actor_keys=agent_pos", "env.critic_keys=agent_pos"]
FEATURES, BASE = "env.features=tests.robots:Brightness", "env.base_policy=tests.robots:timid"
SLOW = pytest.mark.slow


def demonstrations():
    return ReplayBuffer.load("run/checkpoints/demonstrations.npz")[:]


def rows_of(source):
    return demonstrations() if source == "recorded" else stored_replay()[:]


def first_obs(seed=0):
    return Arm().reset(seed=seed)[0]


def exported(obs, **more):
    assert main(["export", "run", "policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    parts = {"agent_pos": obs["agent_pos"], **{f"pixels.{k}": x for k, x in obs["pixels"].items()}}
    inputs = {one.name: (parts | more)[one.name][None] for one in session.get_inputs()}
    return session.run(["action"], inputs)[0][0]


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
def test_rows_hold_the_features_of_their_pictures_and_the_encoder_never_learns(vectorization):
    save_episodes("shown.npz")
    small_run(ARM, FEATURES, "demos.path=shown.npz", f"env.vectorization={vectorization}")
    for rows in (demonstrations(), stored_replay()[:]):
        going_on = rows["dones"] == 0
        for side in ("obs", "next_obs"):
            for camera in robots.COLOURS:
                positions = rows[side]["agent_pos"][going_on, 0].tolist()
                wanted = [picture(np.float32(x), camera).mean((0, 1)) / 255 for x in positions]
                found = rows[side][f"pixels.{camera}"][going_on].numpy()
                assert found == pytest.approx(np.array(wanted), abs=0.003)


def test_each_frame_is_encoded_once_though_a_wrapper_uses_its_features_too(monkeypatch):
    class Paid(Remembering):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, load_features("tests.robots:Brightness")(obs["pixels"])["front"][0], *rest

    encoded, forward = [], robots.Brightness.forward
    monkeypatch.setattr(
        robots.Brightness, "forward", lambda self, x: encoded.append(len(x)) or forward(self, x)
    )
    result = small_run(FEATURES, make_env=Paid)
    assert 50 < encoded.count(2) <= 150 + result.episodes + 1
    rows = stored_replay()[:]
    assert rows["rewards"].equal(rows["next_obs"]["pixels.front"][:, 0])


@SLOW
@pytest.mark.parametrize(
    "stages",
    [
        f"{FEATURES} env.history=2 env.history_actions=true",
        f"{FEATURES} {BASE} env.residual_scale=0.5",
        "env.action_chunk=3 env.actor_keys=agent_pos",
    ],
)
def test_evaluation_load_policy_and_the_file_act_alike(stages):
    envs = []
    settings = *stages.split(), "eval.episodes=1", "algo.lr=0.01"
    small_run(*settings, make_env=lambda: envs.append(Remembering()) or envs[-1])
    policy, (_, evaluated) = load_policy("run"), envs
    actions = [policy(obs).item() for obs in evaluated.seen[:-1]]
    assert actions == pytest.approx(evaluated.applied, abs=1e-5)
    assert np.std(actions) > 1e-4

    obs, state = evaluated.seen[0], np.zeros(1 + 2 * (1 + 3 + 3 + 1), np.float32)
    found = exported(obs, base_action=timid(obs), state=state).ravel().tolist()
    assert found == pytest.approx(actions[: len(found)], abs=1e-4)
    assert len(found) == (3 if "chunk" in stages else 1)


class Remembering(Arm):
    """Its last episode, which never succeeds."""

    def reset(self, **arguments):
        obs, info = super().reset(**arguments)
        self.seen, self.applied = [obs], []
        return obs, info

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        self.seen.append(obs)
        return obs, reward, False, truncated, info


@SLOW
def test_a_pretrained_resnet_gives_three_moments_of_each_channel():
    robots.import_timm()
    small_run(ARM, "env.features=timm:resnet18.a1_in1k", "train.total_steps=3")
    assert stored_replay()[:]["obs"]["pixels.front"].shape == (3, 3 * 128)
    assert load_policy("run")(first_obs()).shape == (1,)
    with pytest.raises(ConfigError, match=r"timm:resnet19 cannot be loaded.*huggingface.co"):
        small_run(ARM, "env.features=timm:resnet19", "run_dir=other")


def test_the_correction_starts_at_zero_is_bounded_and_is_added_to_the_proposal():
    env = Arm()
    small_run(
        *STATE, BASE, "env.single_instance=true", "train.total_steps=100", make_env=lambda: env
    )
    rows = stored_replay()[:]
    proposals = timid({"agent_pos": rows["obs"]["agent_pos"].numpy()})
    assert rows["obs"]["base_action"].numpy() == pytest.approx(proposals / 2)
    assert env.applied == pytest.approx(
        (proposals + 0.4 * rows["actions"].numpy()).ravel(), abs=1e-6
    )
    assert rows["actions"].std() < 0.3
    assert load_policy("run")(first_obs()) == pytest.approx(timid(first_obs()), abs=0.005)


def test_demonstrations_and_a_persons_actions_become_the_corrections_that_give_them():
    save_episodes("shown.npz")
    settings = *STATE, BASE, "demos.path=shown.npz", "env.intervention_key=human"
    small_run(*settings, "env.single_instance=true", make_env=lambda: Arm(person=-1.5))
    shown, live = demonstrations(), stored_replay()[:]
    for rows in (shown, live):
        applied = 2 * (rows["obs"]["base_action"] + 0.2 * rows["actions"])
        moved = (rows["next_obs"]["agent_pos"] - rows["obs"]["agent_pos"]) / 0.1
        assert applied.numpy() == pytest.approx(moved.numpy(), abs=1e-4)
        assert rows["actions"].abs().max() > 1
    assert live["corrected"].float().mean() == pytest.approx(0.5, abs=0.1)


def test_a_bases_chunk_is_played_to_its_end_and_dropped_at_a_reset():
    small_run(
        *STATE, "env.base_policy=tests.robots:chunked", "train.total_steps=24", make_env=Remembering
    )
    obs = stored_replay()[:]["obs"]
    wanted = [robots.chunked({"agent_pos": x.numpy()}) / 2 for x in obs["agent_pos"][::3]]
    assert obs["base_action"].numpy() == pytest.approx(np.concatenate(wanted))


def parts(obs):
    return {"grip": 1, "move": np.float32([0.5, -0.5])}


def test_a_bases_choice_is_kept_at_first():
    actions = gym.spaces.Dict(grip=gym.spaces.Discrete(2), move=gym.spaces.Box(-1, 1, (2,)))
    base = "env.base_policy=tests.offpolicy.training.test_stages:parts"
    small_run(base, "train.total_steps=5", make_env=lambda: Sampled(actions["move"], actions))
    action = load_policy("run")([0, 0])
    assert action["grip"] == 1 and action["move"] == pytest.approx([0.5, -0.5], abs=0.01)


@pytest.mark.parametrize("form", ["first", pytest.param("first.onnx", marks=SLOW)])
@pytest.mark.slow
def test_a_run_or_its_file_is_a_base_that_may_move_but_not_change(form):
    small_run(ARM, *STATE, "run_dir=first", "env.history=2", "algo.lr=0.01")
    if form != "first":
        assert main(["export", "first", form]) == 0
    small_run(ARM, *STATE, f"env.base_policy={form}", "train.total_steps=12")
    obs, first = stored_replay()[:3]["obs"], load_policy("first")
    wanted = [first({"agent_pos": position}) / 2 for position in obs["agent_pos"]]
    assert obs["base_action"].numpy() == pytest.approx(np.array(wanted), abs=1e-5)

    (shutil.copytree if form == "first" else shutil.copy)(form, f"moved-{form}")
    resume("train.total_steps=160", run_dir="first")
    with pytest.raises(ConfigError, match=r"env.base_policy was the .* and is now the weights"):
        resume("train.total_steps=20", "env.base_policy=first")
    assert resume("train.total_steps=20", f"env.base_policy=moved-{form}").env_steps == 20


def test_an_encoder_with_other_weights_is_refused_everywhere(capsys):
    from collectors.stages.encoders import frozen_encoder

    small_run(ARM, "env.features=tests.robots:Drawn", "train.total_steps=5")
    frozen_encoder.cache_clear()
    resume("train.total_steps=6")
    Path("retrained").touch()
    frozen_encoder.cache_clear()
    for use in (lambda: resume("train.total_steps=7"), lambda: load_policy("run")):
        with pytest.raises(ConfigError, match=r"env.features was .* with the weights"):
            use()
    assert main(["eval", "run"]) == main(["export", "run", "policy.onnx"]) == 2
    frozen_encoder.cache_clear()


def test_a_runs_own_rows_are_read_only_by_a_run_with_the_same_stages():
    save_episodes("shown.npz")
    small_run(ARM, *STATE, BASE, "demos.path=shown.npz", "run_dir=first", "train.total_steps=5")
    own = "demos.path=first/checkpoints/demonstrations.npz"
    with pytest.raises(ConfigError, match="its rows were made with"):
        small_run(ARM, *STATE, own)
    small_run(ARM, *STATE, BASE, own, "train.total_steps=5")
    assert demonstrations()["actions"].equal(ReplayBuffer.load(own.partition("=")[2])[:]["actions"])


def too_wide(obs):
    return np.zeros(2)


def not_finite(obs):
    return np.float32([np.nan])


def needs_pictures(obs):
    return obs["pixels"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env.base_policy=HERE:too_wide", r"gave the shape \(2,\) for \(1,\)"),
        ("env.base_policy=HERE:not_finite", "not finite"),
        ("env.base_policy=HERE:needs_pictures", "KeyError"),
        ("env.base_policy=HERE:to_wide", "too_wide"),
        ("env.base_policy=policy.onnx", "no such file"),
        (FEATURES, "the networks see none"),
        ("env.features=resnet18", "timm:NAME or module:Class"),
        ("env.action_chunk=2 env.intervention_key=human", "env.action_chunk decides before"),
        (f"{BASE} replay.hindsight=0.5", "env.base_policy proposes"),
        ("env.action_chunk=9 env.max_episode_steps=5", "no chunk would be whole"),
    ],
)
def test_what_cannot_work_is_named_before_the_robot_moves(words, message):
    diary, words = (
        Path("diary").absolute(),
        words.replace("HERE", "tests.offpolicy.training.test_stages"),
    )
    diary.touch()
    with pytest.raises(ConfigError, match=message):
        small_run(*STATE, *words.split(), "env.control_hz=100", make_env=lambda: Arm(diary))
    assert diary.read_text() in ("", "close []\n")


class FailsLater:
    calls = 0

    def __call__(self, obs):
        self.calls += 1
        return np.float32([np.nan if self.calls > 130 else 0])


@pytest.mark.parametrize("collectors", [0, pytest.param(1, marks=SLOW)])
def test_a_base_that_fails_later_stops_the_robot_first_and_the_run_is_saved(collectors):
    diary, base = Path("diary").absolute(), "tests.offpolicy.training.test_stages:FailsLater"
    settings = (
        f"env.base_policy={base}",
        f"collectors.count={collectors}",
        "env.single_instance=true",
    )
    with pytest.raises(TrainingError, match=r"env.base_policy.* not finite"):
        small_run(*STATE, *settings, make_env=lambda: Arm(diary))
    assert diary.read_text().splitlines()[-1] == "close []"
    assert checkpoint()["run"]["env_steps"] > 90


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
def test_a_chunks_row_is_discounted_within_and_one_that_is_cut_short_is_dropped(vectorization):
    settings = "env.action_chunk=3", "algo.gamma=0.5", f"env.vectorization={vectorization}"
    small_run(*settings, make_env=Scripted)
    rows = stored_replay()[:6]
    assert rows["obs"][:, 0].tolist() == [0, 3, 6] * 2 and rows["actions"].shape == (6, 3)
    assert rows["rewards"].tolist() == [1.75] * 6 and not rows["dones"].any()
    assert checkpoint()["settings"]["gamma"] == 0.125
    assert records()[-1]["rollout/ep_rew_mean"] == 10


def test_recorded_steps_form_the_chunks_that_would_have_been_decided():
    save_episodes("shown.npz")
    small_run(ARM, *STATE, "env.action_chunk=2", "algo.gamma=0.5", "demos.path=shown.npz")
    rows, wanted = demonstrations(), []
    for _, actions, rewards in robots.episodes(3):
        wanted += [0] * ((len(rewards) - 1) // 2) + [1 if len(actions) % 2 else 0.5]
    assert rows["rewards"].tolist() == wanted and rows["dones"].sum() == 3
    moved = (rows["next_obs"]["agent_pos"] - rows["obs"]["agent_pos"])[rows["dones"] == 0, 0]
    torch.testing.assert_close(moved, 0.2 * rows["actions"][rows["dones"] == 0].sum(1))


def test_chunks_of_one_choice_reach_the_env_as_its_own():
    small_run("env.id=CartPole-v1", "env.action_chunk=2")
    assert stored_replay()[:]["actions"].unique().tolist() == [-1, 1]
    assert load_policy("run")([0, 0, 0, 0]) in (0, 1)


def test_the_examples_classifier_pays_for_what_it_was_shown():
    positions = np.linspace(-1, 1, 41)
    labelled = [({one: picture(x, one) for one in robots.COLOURS}, x > 0.5) for x in positions]
    success_classifier.fit(labelled, "tests.robots:Brightness", Path("success.npz"))
    wrapper = {
        "examples.success_classifier:ClassifiedSuccess": {"file": "success.npz", "threshold": 0.5}
    }
    small_run(ARM, FEATURES, {"env": {"wrappers": [wrapper]}})
    rows = stored_replay()[:]
    reached, paid = rows["next_obs"]["agent_pos"][:, 0], rows["rewards"] == 1
    assert paid.any() and paid[reached > 0.7].all() and not paid[reached < 0.4].any()


@pytest.mark.parametrize("more", ["", "env.history=2", "env.action_chunk=2"])
def test_batches_have_other_proposals_with_the_actions_that_were_taken(more, monkeypatch):
    pairs, true, moved = [], BatchSource.sample_block, MovedProposals.sample_block

    def noting(sample):
        return lambda *arguments: pairs.append(drawn := sample(*arguments)) or drawn

    monkeypatch.setattr(BatchSource, "sample_block", noting(true))
    monkeypatch.setattr(MovedProposals, "sample_block", noting(moved))
    small_run(*STATE, ARM, BASE, "env.residual_scale=0.25", *more.split())
    before, after = (
        map_leaves(lambda *blocks: torch.cat(blocks), *(dict(one) for one, _ in pairs[side::2]))
        for side in (0, 1)
    )
    proposals = [rows["obs"].pop("base_action").flatten(2) for rows in (before, after)]
    errors, changes = proposals[1] - proposals[0], after.pop("actions") - before.pop("actions")
    assert errors[..., -1] + 0.5 * changes[..., 0] == pytest.approx(0, abs=1e-6)
    assert (errors[..., -1] != 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert errors[errors != 0].std() == pytest.approx(0.7 * 0.5, abs=0.06)
    assert not errors[..., :-1].any() and not changes[..., 1:].any()
    torch.testing.assert_close(before, after)
