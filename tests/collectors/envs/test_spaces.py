import ast
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from collectors.envs.describe import SpaceOptions, describe
from collectors.exploration import Exploration
from offpolicy import ConfigError, load_policy
from tests.envs import NESTED, OBSERVATION_SPACES, Counter, FourValues, Sampled, WrongShape
from tests.helpers import checkpoint, small_run, stored_replay

BOX = spaces.Box(-1, 1, (2,))
LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_every_kind_of_observation_trains_and_its_policy_takes_raw_observations(name):
    space = OBSERVATION_SPACES[name]
    summary = small_run(
        "env.num_envs=2", "algo.normalize_obs=true", "train.total_steps=110", "eval.episodes=2",
        make_env=partial(Sampled, space),
    )  # fmt: skip
    assert summary.updates == 10
    policy, batch = load_policy("run"), gym.vector.utils.batch_space(space, 3).sample()
    first = next(gym.vector.utils.iterate(gym.vector.utils.batch_space(space, 3), batch))
    assert BOX.contains(policy(first))
    np.testing.assert_allclose(policy(batch)[0], policy(first), atol=1e-5)


def test_a_nested_observation_has_eleven_inputs():
    small_run(make_env=partial(Sampled, NESTED))
    assert checkpoint()["policy"]["network.mlp.layers.0.weight"].shape == (11, 16)


def test_images_stay_bytes_and_float64_becomes_float32():
    space = spaces.Dict(img=OBSERVATION_SPACES["channels last"], vec=OBSERVATION_SPACES["float64"])
    small_run("train.total_steps=105", make_env=partial(Sampled, space))
    obs = stored_replay()[0]["obs"]
    assert (obs["img"].dtype, obs["vec"].dtype) == (torch.uint8, torch.float32)


@pytest.mark.parametrize(
    ("shape", "kind", "channels_last"),
    [
        ((84, 84, 3), "image", True),
        ((4, 84, 84), "image", False),
        ((4, 84, 84, 3), "image", True),
        ((84, 84, 12), "image", True),
        ((64, 64), "image", False),
        ((7, 7, 3), "vector", False),
        ((128,), "vector", False),
    ],
)
def test_what_counts_as_an_image(shape, kind, channels_last):
    (part,) = describe(spaces.Box(0, 255, shape, np.uint8), BOX, SpaceOptions()).actor
    assert (part.kind, part.channels_last) == (kind, channels_last)


def test_a_privileged_critic_leaves_the_policy_needing_only_the_actors_keys():
    small_run("env.actor_keys=a", "algo.normalize_obs=true", make_env=partial(Sampled, NESTED))
    row = stored_replay()[0]
    assert (list(row["obs"]), list(row["next_critic"])) == (["a"], ["a", "b.c", "b.d.0", "b.d.1"])
    assert checkpoint()["learner"]["critic.mlp.layers.0.weight"].shape == (2, 11 + 2, 16)
    assert load_policy("run")({"a": np.zeros(3)}).shape == (2,)
    with pytest.raises(ValueError, match=r"observation\.a is missing"):
        load_policy("run")({"b": 1})


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(0, 4, (2, 2)),
        spaces.Box(0, 4, (2,), np.int64),
        spaces.Box(1, 2, ()),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_the_env_gets_only_actions_of_its_space(actions):
    assert small_run(make_env=partial(Sampled, BOX, actions)).updates == 50
    assert actions.contains(load_policy("run")(BOX.sample(), deterministic=False))


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_actions_are_stored_in_one_unit_before_and_after_the_warm_up(algo):
    bounds = "env.kwargs={low: [0, -5], high: [10, -1], diary: diary}"
    small_run(
        algo,
        "env.id=tests.envs:Counter-v0",
        bounds,
        "train.learning_starts=50",
        "train.total_steps=100",
    )
    lines = Path("diary").read_text().splitlines()
    seen = [ast.literal_eval(line[5:]) for line in lines if line.startswith("step")]
    stored = stored_replay()[:]["actions"].numpy()
    assert 0.9 < abs(stored).max() <= 1
    np.testing.assert_allclose(seen, [5, -3] + stored * [5, 2], atol=1e-6)


def test_minus_one_zero_and_one_are_low_middle_and_high():
    described = describe(BOX, spaces.Box(np.float32([0, -5]), np.float32([10, -1])), SpaceOptions())
    mapped = described.to_env_units(np.float32([[-1, -1], [0, 0], [1, 1]]))
    assert mapped.tolist() == [[0, -5], [5, -3], [10, -1]]


@pytest.mark.parametrize(
    ("observation", "action", "settings", "expected"),
    [
        (
            BOX,
            spaces.Box(np.float32([-1, -np.inf]), np.float32([1, 1])),
            [],
            "dimension 1 .*action_low",
        ),
        (BOX, spaces.Box(-LARGEST, LARGEST, (1,)), [], "dimension 0 is unbounded"),
        (BOX, BOX, ["env.action_high=2"], "within the env's"),
        (BOX, spaces.Discrete(2), ["td3"], "td3.*one of 2.*algo.name=sac"),
        (
            spaces.Dict(a=spaces.Dict(b=spaces.Sequence(BOX))),
            BOX,
            [],
            r"observation\.a\.b is a Sequence",
        ),
        (NESTED, BOX, ["env.critic_keys=z"], "critic_keys names 'z'"),
        (BOX, BOX, ["replay.hindsight=0.5"], "achieved_goal"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_leaves_nothing(
    observation, action, settings, expected
):
    with pytest.raises(ConfigError, match=expected):
        small_run(*settings, make_env=partial(Sampled, observation, action))
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_stand_in_bounds_bring_a_warning_and_can_be_narrowed(capsys):
    wide = partial(Counter, low=-100, high=100)
    small_run(make_env=wide)
    assert "stand-in" in capsys.readouterr().err
    assert checkpoint()["spaces"]["high"] == (100,)
    small_run("run_dir=narrow", "env.action_low=-2", "env.action_high=3", make_env=wide)
    assert "stand-in" not in capsys.readouterr().err
    assert checkpoint("narrow")["spaces"]["high"] == (3,)


@pytest.mark.parametrize(
    "where", ["collectors.count=0", "collectors.count=1", "env.vectorization=shmem"]
)
@pytest.mark.parametrize(
    ("make_env", "expected"),
    [
        (FourValues, "five values"),
        (lambda: gym.wrappers.TimeLimit(FourValues(), 5), "five values"),
        (WrongShape, r"env 0.*observation has the shape \(1,\), but its space says \(2,\)"),
    ],
)
@pytest.mark.slow
def test_a_faulty_env_is_named_with_the_remedy(make_env, expected, where):
    with pytest.raises(ConfigError, match=expected):
        small_run(where, make_env=make_env)


def test_a_factory_that_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"cannot be pickled.*inside the factory"):
        small_run("collectors.count=1", make_env=lambda: Counter(diary=lock))


def test_wrappers_take_arguments_and_wrong_kwargs_are_named():
    small_run(
        "env.wrappers=[{gymnasium.wrappers:ClipReward: {max_reward: -20}}, FlattenObservation]",
        "env.max_episode_steps=7",
    )
    rows = stored_replay()[:]
    assert (rows["rewards"].max(), rows["steps"].max()) == (-20, 6)
    with pytest.raises(ConfigError, match=r"env\.kwargs.*gravity"):
        small_run("run_dir=other", "env.kwargs.gravity=3")


@pytest.mark.parametrize(("hold", "correlation"), [(1, 0), (10, 0.9)])
def test_held_noise_is_correlated_in_time_and_still_standard_normal(hold, correlation):
    exploration = Exploration(describe(BOX, BOX, SpaceOptions()), 200, hold, seed=0)
    noise = np.array([exploration.noise() for _ in range(300)])
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert (noise[1:] * noise[:-1]).mean() / noise.var() == pytest.approx(correlation, abs=0.02)
