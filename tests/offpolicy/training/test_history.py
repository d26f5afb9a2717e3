"""Whoever acts has the window that the replay builds for the learner."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from collectors.envs.adapter import Envs
from collectors.support.tree import leaves, map_leaves
from offpolicy import ConfigError, ReplayBuffer, load_policy
from offpolicy.commands.main import main
from tests.envs import NESTED, OBSERVATION_SPACES, Sampled
from tests.helpers import numbered, records, resume, small_run, stored_replay

COUNTER = ["env.id=tests.envs:Counter-v0", "env.kwargs.length=5", "env.history=3"]
ROBOT = spaces.Dict(
    state=spaces.Box(-1, 1, (2,)),
    mode=spaces.Discrete(3),
    wrist=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    depth=spaces.Box(0, 4, (9, 8)),
)


def assert_counts_up(rows):
    steps = rows["steps"].numpy()[:, None]
    assert (rows["obs"][..., 0].numpy() == np.maximum(steps + np.arange(-2, 1), 0)).all()
    assert (rows["next_obs"][..., 0].numpy() == np.maximum(steps + np.arange(-1, 2), 0)).all()


def flat_rows(obs):
    columns = [np.asarray(x, float).reshape(len(x), -1) for _, x in sorted(leaves(obs))]
    return set(map(tuple, np.concatenate(columns, axis=1).tolist()))


@pytest.mark.parametrize(
    ("overrides", "make_env"),
    [
        (["env.num_envs=3", "env.id=null"], partial(Sampled, NESTED, spaces.Discrete(3))),
        (["env.max_episode_steps=7", "env.action_repeat=2", "algo.n_step=3"], None),
        (["env.id=CartPole-v1", "env.vectorization=native", "env.num_envs=3"], None),
        (
            [
                "env.id=tests.envs:BatchedCounter-v0",
                "env.vectorization=native",
                "env.autoreset=same_step",
            ],
            None,
        ),
    ],
    ids=["nested", "repeated", "resets in the next step", "resets at once"],
)
def test_the_collector_acts_on_the_windows_that_are_stored(overrides, make_env, monkeypatch):
    actor_input, step, seen, acted_on = Envs.actor_input, Envs.step, [], set()

    def noting_input(envs, on_device=False):
        seen.append(actor_input(envs, on_device))
        return seen[-1]

    def noting_step(envs, actions):
        result = step(envs, actions)
        stored = slice(None) if result.valid is None else result.valid
        acted_on.update(flat_rows(map_leaves(lambda x: x[stored], seen[-1])))
        return result

    monkeypatch.setattr(Envs, "actor_input", noting_input)
    monkeypatch.setattr(Envs, "step", noting_step)
    small_run("env.history=3", "env.history_actions=true", *overrides, make_env=make_env)
    obs = stored_replay()[:]["obs"]
    assert flat_rows(obs) == acted_on
    assert obs["history_actions"].any()


@pytest.mark.slow
def test_several_collectors_a_wrap_and_a_resume_cross_no_episodes_start():
    sizes = ["replay.capacity=120", "replay.sampler=prioritized", "algo.n_step=2"]
    small_run(*COUNTER, *sizes, "collectors.count=2", "env.num_envs=2", "checkpoint.every=50")
    assert_counts_up(stored_replay()[:])
    result = resume("train.total_steps=190", "replay.capacity=200", "collectors.count=0")
    assert result.env_steps == 190
    assert_counts_up(rows := stored_replay()[:])
    assert rows["serials"][-1] == 189


def test_hindsight_and_privileged_keys_train_with_history():
    keys = ["env.actor_keys=observation,desired_goal", "replay.hindsight=0.5", "algo.n_step=2"]
    assert small_run("env.id=tests.envs:Reach-v0", "env.history=2", *keys).updates == 50
    assert stored_replay()[0]["critic"]["achieved_goal"].shape == (2, 2)


@pytest.mark.slow
def test_prefill_builds_windows_from_any_saved_buffer(capsys):
    small_run(*COUNTER, "run_dir=source", "replay.capacity=106", "train.total_steps=149")
    assert main(["collect", "source", "plain.npz", "--steps", "22"]) == 0
    assert ReplayBuffer.load("plain.npz")[0]["obs"].shape == (1,)
    small_run(*COUNTER, "replay.prefill=plain.npz")
    assert_counts_up(stored_replay()[:])

    windows = "replay.prefill=source/checkpoints/0001-step-149/replay.npz"
    small_run(*COUNTER, windows, "run_dir=windows")
    assert "lost their start" in capsys.readouterr().err
    assert_counts_up(stored_replay("windows")[:])
    small_run(*COUNTER, windows, "run_dir=single", "env.history=null")
    first = stored_replay("source")[:]
    assert stored_replay("single")[: len(first["obs"])]["obs"].equal(first["obs"][:, -1])

    loose = ReplayBuffer(9, 1, 2)
    loose.add(**numbered([0, 1], width=1))
    loose.save("loose.npz")
    two_actions = {"env": {"kwargs": {"low": [-1, -1], "high": [1, 1]}}}
    with pytest.raises(ConfigError, match="needs episodes from their start"):
        small_run(*COUNTER, two_actions, "replay.prefill=loose.npz", "run_dir=loose")


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["auto", "gru"])
def test_a_task_that_needs_memory_is_learnt(encoder):
    settings = [
        "algo.lr=3e-3",
        "algo.initial_alpha=0.05",
        "train.total_steps=500",
        "eval.episodes=20",
    ]
    small_run("env.id=tests.envs:Recall-v0", "env.history=3", f"algo.encoder={encoder}", *settings)
    assert records()[-1]["eval/mean_reward"] > 0.8


def test_load_policy_keeps_a_window_and_predict_passes_it_on():
    small_run("env.history=3", "env.history_actions=true")
    policy, obs = load_policy("run"), np.random.default_rng(0).normal(size=(6, 2, 3))
    alone = [policy(one) for one in obs[:, 0]]
    assert policy(obs[0, 0]) != alone[0]
    with pytest.raises(ValueError, match=r"history of 1 envs.*reset"):
        policy(obs[0])
    policy.reset()
    late = [policy(one) for one in obs[3:, 1]]

    state, found = None, []
    for t, both in enumerate(obs):
        actions, state = policy.predict(both, state, np.array([t == 0, t in (0, 3)]))
        found.append(actions)
    np.testing.assert_allclose(np.array(found)[:, 0], alone, atol=1e-6)
    np.testing.assert_allclose(np.array(found)[3:, 1], late, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation", "actions", "overrides"),
    [
        (OBSERVATION_SPACES["float64"], spaces.Discrete(3), ["env.history=1"]),
        (ROBOT, spaces.Box(0, 5, (2,)), ["algo.encoder=gru", "env.image_keys=depth"]),
    ],
)
def test_the_exported_file_keeps_the_same_window(observation, actions, overrides):
    make_env = partial(Sampled, observation, actions)
    common = ["env.history=3", "env.history_actions=true", "algo.shared_encoder=true"]
    small_run("env.id=null", "algo.normalize_obs=true", *common, *overrides, make_env=make_env)
    assert main(["export", "run", "policy.onnx"]) == 0
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("run")
    assert json.loads(session.get_modelmeta().custom_metadata_map["offpolicy.format_version"]) == 2
    *parts, state_input = session.get_inputs()
    observation.seed(0)
    for t in range(10):
        if t % 6 == 0:
            state = np.zeros((1, state_input.shape[1]), np.float32)
            policy.reset()
        obs = observation.sample()
        named = obs if isinstance(obs, dict) else {"obs": obs.astype(np.float32)}
        inputs = {one.name: np.array([named[one.name.removeprefix("obs.")]]) for one in parts}
        action, state = session.run(["action", "next_state"], inputs | {"state": state})
        np.testing.assert_allclose(action[0], policy(obs), atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.history=600 env.num_envs=9", "history=600 does not fit.*5,409 observations"),
        (
            "env.id=tests.envs:BatchedCounter-v0 env.vectorization=native env.history=99 "
            "env.kwargs.num_envs=50 env.autoreset=same_step",
            "each of 50 envs",
        ),
        ("env.history_actions=true", "set env.history too"),
        ("algo.encoder=gru", "reads a history"),
    ],
)
def test_bad_settings_are_named_before_training(overrides, message):
    with pytest.raises(ConfigError, match=message):
        small_run(*overrides.split())


def test_a_history_cannot_change_within_a_run():
    small_run("env.history=2")
    with pytest.raises(ConfigError, match=r"env\.history was 2 and is now 3"):
        resume("env.history=3", "train.total_steps=160")
    assert main(["eval", "run", "env.history=3"]) == 2


def test_a_frame_stack_on_images_brings_a_hint(capsys):
    def make_env():
        return gym.wrappers.FrameStackObservation(gym.make("tests.envs:Spot-v0"), 4)

    small_run("env.id=null", "train.total_steps=5", make_env=make_env)
    hint = " ".join(capsys.readouterr().err.split())
    assert "takes 69" in hint
    assert "env.history=4 in the wrapper's place it would take about 8.7 MB" in hint
