import envpool
import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.envs.describe import SpaceOptions, describe
from learners import mirrors
from learners.losses.terms import ONE_STEP
from learners.symmetry import Symmetry
from offpolicy import ConfigError, load_policy
from tests.envs import Sampled
from tests.helpers import small_run, stored_replay
from tests.learners.common import make_batch, make_learner

BOX = gym.spaces.Box(-1, 1, (2,))
GROUPS = gym.spaces.Dict(own=BOX, privileged=gym.spaces.Box(-1, 1, (3,)))
HERE = "algo.symmetry=tests.learners.test_symmetry"


def flip(obs, critic, actions):
    obs["own"].neg_()  # in place, as users will
    return obs, {"privileged": critic["privileged"].flip(1)}, actions.flip(1)


@pytest.mark.parametrize("history", [None, 3])
def test_half_the_rows_are_mirrored_in_every_part_and_every_step_of_a_window(history):
    keys = {"actor_keys": ["own"], "critic_keys": ["privileged"]}
    spaces = describe(
        GROUPS, BOX, SpaceOptions(**keys, history=history, history_actions=bool(history))
    )
    sides = {"obs": spaces.windowed.actor, "critic": spaces.windowed.critic}
    rows = {
        prefix + side: {part.name: torch.rand(40, *part.shape) for part in parts}
        for side, parts in sides.items()
        for prefix in ("", "next_")
    }
    for prefix in ("", "next_") * bool(history):
        past = spaces.windowed.actor[-1].name
        rows[f"{prefix}critic"][past] = rows[f"{prefix}obs"][past]
    rows |= {"actions": torch.rand(40, 2), "rewards": torch.rand(40)}
    found = Symmetry(flip, spaces, spaces.windowed)(rows)

    chosen = (found["actions"] != rows["actions"]).all(1)
    assert chosen.sum() in (19, 20, 21) and found["rewards"] is rows["rewards"]
    assert found["actions"][chosen].equal(rows["actions"][chosen].flip(1))
    for column in ("obs", "next_obs", "critic", "next_critic"):
        for name, values in rows[column].items():
            image = -values if name == "own" else values.flip(-1)
            assert found[column][name][chosen].equal(image[chosen])
            assert found[column][name][~chosen].equal(values[~chosen])


class OneSided(gym.Env):
    """It shows only the right side, where the best action is the position."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.3, 0.8, 1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        return self.position, -abs(action - self.position).item(), True, False, {}


def negate(obs, critic, actions):
    return -obs, critic, -actions


@pytest.mark.slow
def test_the_side_that_was_never_seen_is_learnt():
    settings = "algo={lr: 5e-3, batch_size: 64, alpha: 0.001, normalize_obs: true}"
    small_run(f"{HERE}:negate", settings, "train.total_steps=900", make_env=OneSided)
    assert load_policy("run")([[-0.6], [0.6]]).ravel() == pytest.approx([-0.6, 0.6], abs=0.15)


def narrower(obs, critic, actions):
    return obs[:, :2], critic, actions


def rolled(obs, critic, actions):
    return obs.roll(1, 1), critic, actions


def same(obs, critic, actions):
    return obs, critic, actions


def without_critic(obs, critic, actions):
    return -obs, -actions


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{HERE}:narrower", r"turns the actor's inputs from \[7, 3\] into \[7, 2\]"),
        (f"{HERE}:rolled", r"twice does not give back the actor's inputs, first at \[0\]"),
        (f"{HERE}:same", "changes nothing"),
        (f"{HERE}:without_critic", "three values"),
        (f"{HERE}:negat", "no function negat.*negate"),
        ("algo.symmetry=learners.mirrors:go1", "no table for obs"),
        ("algo.symmetry=left-right", "module:function"),
        (f"{HERE}:negate algo.name=examples.ddpg:DDPG", "would do nothing"),
        ("algo.smoothness=1 env.id=CartPole-v1", "for continuous actions"),
        ("algo.final_spread=0.1", "set algo.spread too"),
        ("algo.spread=0.3 algo.final_spread=0.1 algo.target_entropy_scale=0.5", "or its scale"),
    ],
)
def test_what_cannot_work_is_named_before_training(words, message):
    with pytest.raises(ConfigError, match=message):
        small_run(*words.split())


@pytest.mark.slow
@pytest.mark.parametrize(("mirror", "task"), [(mirrors.go1, "Go1"), (mirrors.t1, "T1")])
def test_a_robots_mirror_agrees_with_its_physics(mirror, task):
    """Mirrored actions must lead to mirrored observations, on average over the random starts."""
    pool = envpool.make_gymnasium(f"{task}JoystickFlatTerrain-v1", num_envs=2, noise_level=0.0)
    random, seen = np.random.default_rng(0), []

    def as_tensors(obs):
        return {name: torch.from_numpy(values).float() for name, values in obs.items()}

    for _ in range(60):
        pool.reset()
        for _ in range(6):
            pool.step(np.zeros((2, *pool.action_space.shape)))
        action = torch.from_numpy(random.uniform(-0.5, 0.5, (1, *pool.action_space.shape))).float()
        pair = torch.cat([action, mirror(None, None, action)[2]]).numpy()
        before = pool.step(0 * pair)[0]
        after = [pool.step(pair)[0] for _ in range(3)][-1]
        seen.append(as_tensors({name: after[name] - before[name] for name in after}))
    own, other = torch.stack([one["state"] for one in seen]).unbind(1)
    image = mirror({"state": other}, None, None)[0]["state"]
    own, image = own - own.mean(0), image - image.mean(0)
    agreement = torch.cosine_similarity(own, image, dim=0)[own.std(0) > 1e-4]
    assert agreement.median() > 0.7 and agreement.min() > 0


@pytest.mark.parametrize("algo", ["sac", "td3", "mixed"])
def test_smoothness_adds_the_squared_change_of_the_rows_that_span_one_step(algo):
    plain, smooth = make_learner(algo), make_learner(algo, smoothness=3.0)
    batch = make_batch(plain) | {ONE_STEP: (torch.arange(16) < 5).float()}
    batch["noise"] = torch.zeros(2, 16, plain.spaces.draw_noise(np.random.default_rng(0), 1).size)
    (before, _), (after, metrics) = (
        one.compute_actor_loss(batch, *one.states(batch)) for one in (plain, smooth)
    )
    now, then = (plain.actor(state.actor)[:5, :2].tanh() for state in plain.states(batch))
    torch.testing.assert_close(metrics["roughness"], (then - now).square().mean())
    torch.testing.assert_close(after, before + 3 * metrics["roughness"])


class Jitters(gym.Env):
    """It pays a little for acting in turn to the left and to the right."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.side = np.ones(1, np.float32)
        return self.side, {}

    def step(self, action):
        self.side = -self.side
        return self.side, -0.2 * (action * self.side).item(), False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "jitters"), [(0, True), (2, False)])
def test_smoothness_stills_a_jitter_that_two_step_returns_would_hide(weight, jitters):
    settings = f"algo={{lr: 5e-3, gamma: 0.5, alpha: 0.001, n_step: 2, smoothness: {weight}}}"
    small_run(settings, "train.total_steps=600", make_env=Jitters)
    change = abs(np.diff(load_policy("run")([[1.0], [-1.0]]).ravel())).item()
    assert change > 1.5 if jitters else change < 0.2


def test_with_a_spread_the_first_actions_are_quiet_and_the_entropy_to_hold_falls():
    small_run("algo.spread=0.2", make_env=lambda: Sampled(BOX, BOX))
    first = stored_replay()[:100]["actions"]
    assert abs(first.mean()) < 0.05 and first.std() == pytest.approx(0.2, abs=0.04)
    learner = make_learner("sac", spread=0.2, final_spread=0.05)
    learner.set_progress(0.5)
    entropy = 2 * torch.distributions.Normal(0.0, 0.125).entropy()
    assert learner.temperature.target_entropy == pytest.approx(entropy)


def test_an_entropy_that_is_named_holds_beside_a_spread():
    learner = make_learner("sac", spread=0.4, target_entropy_scale=0.5)
    assert learner.temperature.target_entropy == -0.5 * learner.spaces.action_dim
