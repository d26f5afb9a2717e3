"""Actions with parts, from the env to the exported file."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.env_units import EnvUnits
from collectors.envs.spaces import Spaces
from collectors.errors import UnusableEnvError
from collectors.support.tree import dotted, leaves
from learners.acting.policy import loaded_copy
from offpolicy import ConfigError, ReplayBuffer, load_policy, train
from offpolicy.commands.main import main
from offpolicy.storage.run_folder import checkpoint_folders
from tests.action_envs import SPACES, Strict
from tests.helpers import records, resume
from tests.learners.common import make_learner

TINY = (
    *("train.total_steps=60", "train.learning_starts=30", "train.updates_per_step=0.2"),
    *("algo.hidden=16,16", "algo.actor_hidden=16", "algo.batch_size=16", "replay.capacity=500"),
    *("collectors.count=0", "compile=false", "eval.episodes=1", "run_dir=run"),
)


def strict(kind, *more):
    return (
        *more[:1],
        "env.id=tests.action_envs:Strict",
        f"env.kwargs.kind={kind}",
        *TINY,
        *more[1:],
    )


def described(space, **options):
    return describe(Box(-1, 1, (2,)), space, SpaceOptions(**options))


@pytest.mark.parametrize("kind", SPACES)
def test_any_action_of_the_env_is_stored_and_comes_back(kind):
    space, spaces = SPACES[kind], described(SPACES[kind])
    assert Spaces.from_plain(spaces.to_plain()) == spaces
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        stored = spaces.from_env_units(np.asarray(spaces.from_env_form(action))[None])
        units = EnvUnits(spaces)
        as_tensors = units.in_env_form(units(torch.tensor(stored).float())[0])
        back = spaces.in_env_form(spaces.to_env_units(stored)[0])
        assert back in space
        for found in (back, as_tensors):
            for path, values in leaves(action):
                np.testing.assert_allclose(dict(leaves(found))[path], values, atol=1e-6)


def test_random_choices_are_uniform_and_marked_dimensions_take_only_their_values():
    spaces = described(Box(0, 4, (2,)), discrete_actions={"-1": 3})
    actions = spaces.to_env_units(spaces.draw_uniformly(np.random.default_rng(0), 9000))
    values, counts = np.unique(actions[:, 1], return_counts=True)
    assert values.tolist() == [0, 2, 4]
    assert abs(counts - 3000).max() < 150
    assert len(np.unique(actions[:, 0])) > 8000


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (Dict(a=Text(3)), {}, "action.a space is a Text"),
        (Dict({1: Discrete(2)}), {}, "each must be text"),
        (Dict(), {}, "empty"),
        (MultiDiscrete([2, 5000]), {}, "limit is 1,000"),
        (Discrete(2), {"discrete_actions": {"0": 2}}, "need a Box"),
        (Box(-1, 1, (2,)), {"discrete_actions": {"2": 2}}, "have 0 to 1"),
        (Box(-1, 1, (2,)), {"discrete_actions": {"1": 1}}, "2 or more"),
    ],
)
def test_a_space_that_cannot_be_used_is_named(space, options, message):
    with pytest.raises(UnusableEnvError, match=message):
        described(space, **options)


def test_collectors_draw_each_option_as_often_as_the_policy_says():
    learner = make_learner("mixed")
    learner.actor.mlp.layers[-1].bias.data.mul_(10)
    obs, noise = (
        np.zeros((20_000, 3), "f4"),
        learner.spaces.draw_noise(np.random.default_rng(0), 20_000),
    )
    actions = loaded_copy(learner.policy())(obs, noise)
    in_torch = learner.policy()(torch.tensor(obs), torch.tensor(noise)).detach().numpy()
    assert (abs(actions - in_torch) > 1e-4).any(1).mean() < 1e-3  # but for rounding at an edge
    logits = learner.actor(learner.acting.inputs(torch.zeros(1, 3)))[0, 4:].detach().view(3, 4)
    for dimension, count, own in zip((0, 3, 4), (3, 2, 4), logits, strict=True):
        values, counts = np.unique(actions[:, dimension], return_counts=True)
        np.testing.assert_allclose(values, np.linspace(-1, 1, count), atol=1e-6)
        np.testing.assert_allclose(counts / 20_000, own[:count].softmax(0), atol=0.012)


@pytest.mark.parametrize(
    ("preset", "kind"),
    [
        ("fast", "arm"),
        ("strong", "several"),
        ("gpu", "nested"),
        ("demos", "binary"),
        ("td3", "boxes"),
    ],
)
def test_each_recipe_trains_resumes_and_acts_in_the_envs_own_form(preset, kind):
    settings = ("env.num_envs=2", "env.vectorization=sync", "env.intervention_key=person")
    train(*strict(kind, preset, *settings, "env.history=2", "env.history_actions=true"))
    assert resume("train.total_steps=80").updates == 10
    assert records("run")[0]["rollout/intervention_share"] > 0.1
    policy = load_policy("run")
    assert policy(np.zeros(2)) in SPACES[kind]
    policy.reset()
    assert policy(np.zeros((4, 2)), deterministic=False) in gym.vector.utils.batch_space(
        SPACES[kind], 4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ("env.vectorization=shmem", "env.workers=1"),
        ("env.vectorization=native", "env.id=tests.action_envs:strict_batch"),
    ],
)
def test_batches_of_envs_get_that_form_too(settings):
    train(*strict("arm", "fast", "env.num_envs=2", "env.intervention_key=person", *settings))
    assert 0.1 < records("run")[0]["rollout/intervention_share"] < 0.4


@pytest.mark.parametrize("joined", [False, True])
def test_demonstrations_have_that_form_or_one_joined_array(joined):
    moves, grips = np.float32([[-2, 4], [1, 1], [4, -2]]), np.array([1, -1, 0])
    actions = {"actions.move": moves, "actions.grip": grips}
    if joined:
        actions = {"actions": np.column_stack([grips, moves])}
    obs = np.random.default_rng(0).uniform(-1, 1, (4, 2))
    np.savez("shown.npz", observations=obs, rewards=np.ones(3), terminals=[0, 0, 1], **actions)
    train(*strict("arm", "demos", "demos.path=shown.npz", "demos.endings=terminal"))
    stored = ReplayBuffer.load(checkpoint_folders(Path("run"))[0].parent / "demonstrations.npz")[:]
    assert stored["actions"].tolist() == [[1, -1, 1], [-1, 0, 0], [0, 1, -1]]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "history"), [("nested", "null"), ("arm", 2)])
def test_the_exported_file_has_an_output_for_each_part(kind, history):
    train(*strict(kind, "sac", f"env.history={history}"))
    assert main(["export", "run", "policy.onnx"]) == 0
    session, obs = onnxruntime.InferenceSession("policy.onnx"), Strict(kind).reset(seed=0)[0]
    inputs = {one.name: np.zeros((1, *one.shape[1:]), "f4") for one in session.get_inputs()}
    for path, expected in leaves(load_policy("run")(obs)):
        (found,) = session.run([dotted("action", *path)], inputs | {"obs": obs[None]})
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [(["td3"], "needs continuous actions"), (["sac", "algo.batch_size=2"], "batch_size to 3")],
)
def test_a_learner_that_cannot_make_the_choices_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        train(*strict("binary", *settings))
