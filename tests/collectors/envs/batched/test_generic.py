"""Batched envs that no adapter knows."""

import math
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.envs.factory import EnvFactory
from offpolicy import ConfigError, TrainingError
from tests.envs import Sampled
from tests.helpers import records, small_run, stored_replay
from tests.stand_ins.counting import BOUNDED, FALL, LIMIT, OBSERVED, Counting, true_rows

NATIVE = ("env.vectorization=native", "env.num_envs=4")


class Simulator(gym.Env):
    single_observation_space = observation_space = OBSERVED
    single_action_space = action_space = BOUNDED

    def __init__(self, num_envs=4, mode="same_step", limit=LIMIT, resets="reset_mask", nan=None):
        self.num_envs, self.mode, self.resets, self.nan = num_envs, mode, resets, nan
        self.world = Counting(num_envs, limit)
        self.metadata = {} if mode == "no_final_obs" else {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        self.world.reset((options or {}).get(self.resets, slice(None)), seed)
        return self.world.obs, {}

    def step(self, actions):
        world, info = self.world, {}
        ended = world.step(actions)
        if self.nan:
            broken = getattr(world, self.nan)
            world.obs[broken, 2] = world.rewards[broken] = math.nan
        if self.mode == "same_step":
            info["final_obs"] = world.obs.clone()
        if self.mode != "disabled":
            world.reset(ended)
        return world.obs, world.rewards, world.terminated, world.truncated, info


class ByEnvIds(Simulator):
    def reset(self, *, seed=None, env_ids=None, options=None):
        return super().reset(seed=seed, options=None if env_ids is None else {self.resets: env_ids})


class Noisy(Simulator):
    """Every look at it gives other values, so equal observations cannot tell what a reset did."""

    def reset(self, **arguments):
        return super().reset(**arguments)[0] + torch.rand(self.num_envs, 3) / 100, {}


class Once(Simulator):
    """One can exist, as with a licence."""

    def __init__(self, num_envs, limit=LIMIT):
        super().__init__(num_envs, limit=limit)
        self.max_episode_steps = limit
        Path("licence").touch(exist_ok=False)


class OnceAndSlowly(Once):
    def __init__(self, num_envs):
        time.sleep(num_envs / 4)  # so evaluation's smaller batch would win a race
        super().__init__(num_envs)


def run(*more, kind=Simulator, **kwargs):
    return small_run(*NATIVE, *more, make_env=partial(kind, **kwargs))


@pytest.fixture
def registered(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Batch-v0", Simulator, max_episode_steps=LIMIT)
    monkeypatch.setitem(gym.registry, "Batch-v0", spec)


@pytest.mark.slow
def test_without_a_final_observation_time_outs_are_dropped_and_the_row_before_bootstraps():
    with pytest.raises(ConfigError, match=r"no_final_obs \(the same, but"):
        run(mode="no_final_obs")
    with pytest.raises(ConfigError, match=r"set env\.autoreset=no_final_obs"):
        run("env.autoreset=same_step", mode="no_final_obs")
    run("env.autoreset=no_final_obs", mode="no_final_obs")
    true_rows(final_obs=False)
    assert records()[-1]["rollout/ep_len_mean"] == pytest.approx((FALL + LIMIT) / 2, abs=0.4)
    batch = stored_replay().sample(500, n_step=3, gamma=0.5)
    last = (batch["obs"][:, 0] == LIMIT - 2) & (batch["obs"][:, 1] % 2 == 0)
    assert batch["next_obs"][last, 0].unique().tolist() == [LIMIT - 1]
    assert batch["rewards"][last].unique().tolist() == [LIMIT - 1]
    assert batch["dones"][last].unique().tolist() == [0]


def test_episodes_that_would_leave_no_row_are_refused():
    with pytest.raises(ConfigError, match="longer than one step"):
        run("env.autoreset=no_final_obs", mode="no_final_obs", limit=1)


@pytest.mark.parametrize(
    ("kind", "resets"), [(Simulator, "reset_mask"), (Simulator, "env_idx"), (ByEnvIds, "ids")]
)
def test_its_own_partial_reset_is_found(kind, resets):
    run(kind=kind, mode="disabled", resets=resets)
    true_rows()


@pytest.mark.parametrize("kind", [Simulator, Noisy])
def test_one_that_can_only_reset_all_is_refused(kind):
    with pytest.raises(ConfigError, match="cannot reset some envs alone"):
        run(kind=kind, mode="disabled", resets=None)
    assert run(kind=kind, mode="disabled").status == "finished"


@pytest.mark.slow
def test_a_loose_count_arrives_and_an_ignored_one_is_named(capsys):
    small_run(*NATIVE, "env.num_envs=6", make_env=lambda **kwargs: Simulator(**kwargs))
    assert len(true_rows()["obs"][:, 1].unique()) == 6
    assert "warning" not in capsys.readouterr().err
    for name, make in {
        "swallows": lambda **_: Simulator(2),
        "refuses": lambda **k: Fixed(**k),
    }.items():
        small_run(*NATIVE, f"run_dir={name}", make_env=make)
        assert "asks for 4 envs, but the env built 2" in capsys.readouterr().err


class Fixed(Simulator):
    def __init__(self):
        super().__init__(2)


class Deaf(Simulator):
    def __init__(self, num_envs, start=42):
        super().__init__(num_envs)
        self.world.reset(seed=start)

    def reset(self, *, seed=None, options=None):
        return super().reset(options=options)


def test_ignored_seeds_are_named_with_the_remedy(capsys):
    run(kind=Deaf)
    assert "set env.seed_kwarg" in capsys.readouterr().err
    run("env.seed_kwarg=start", "run_dir=other", kind=Deaf)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("resets", ["reset_mask", "env_idx"])
@pytest.mark.parametrize("through", ["id", "gym.make", "setting", "wrapper"])
def test_a_time_limit_from_outside_is_kept_for_each_env(registered, through, resets):
    kwargs, limit = {"limit": None, "resets": resets}, 7
    if through == "id":
        small_run(*NATIVE, "env.id=Batch-v0", {"env": {"kwargs": kwargs}})
        limit = LIMIT
    elif through == "gym.make":
        small_run(*NATIVE, make_env=lambda: gym.make("Batch-v0", max_episode_steps=7, **kwargs))
    elif through == "setting":
        run("env.max_episode_steps=7", **kwargs)
    else:
        run({"env": {"wrappers": [{"TimeLimit": {"max_episode_steps": 7}}]}}, **kwargs)
    true_rows(limit)


def test_a_time_limit_without_a_partial_reset_cuts_all_episodes():
    run("env.max_episode_steps=4", limit=None, resets=None)
    rows = stored_replay()[:]
    assert (rows["next_obs"] - rows["obs"]).unique(dim=0).tolist() == [[1, 0, 0]]
    assert rows["steps"].equal(rows["obs"][:, 0].long())
    assert set(rows["rewards"][rows["truncated"] == 1].tolist()) == {4, 4 - FALL}


class LookAlike(Simulator):
    single_observation_space = SimpleNamespace(shape=(3,), low=-9.0, high=9.0, dtype=torch.float32)
    single_action_space = SimpleNamespace(shape=(2,), low=(-1, -2), high=(1, 2), dtype="float32")


def test_look_alike_spaces():
    run(kind=LookAlike)
    true_rows()


@pytest.mark.parametrize("mode", ["same_step", "no_final_obs", "disabled"])
def test_a_bare_name_is_one_of_gymnasiums_vector_wrappers(mode):
    wrappers = [{"ReshapeObservation": {"shape": [3, 1]}}, "FlattenObservation"]
    run({"env": {"wrappers": wrappers}}, f"env.autoreset={mode}", mode=mode)
    true_rows(final_obs=mode != "no_final_obs")


def test_a_wrapper_also_changes_the_final_observation():
    negate = {"gymnasium.wrappers.vector:TransformObservation": {"func": np.negative}}
    env, _ = EnvFactory(Simulator, wrappers=[negate]).batched(2, 0, 0, None)
    env.reset(seed=0)
    for _ in range(FALL):
        obs, *_, info = env.step(np.zeros((2, 2), np.float32))
    assert (obs[:, 0].tolist(), info["final_obs"][1, 0]) == ([-FALL, 0], -FALL)


@pytest.mark.parametrize(
    ("name", "message"),
    [("FrameStackObservation", "vector has no"), ("NormalizeObservation", "cannot wrap")],
)
def test_a_wrapper_that_cannot_take_a_batch_is_named(name, message):
    with pytest.raises(ConfigError, match=message):
        run(f"env.wrappers={name}")


@pytest.mark.parametrize("mode", ["same_step", "disabled"])
def test_a_termination_that_is_not_finite_is_made_harmless_and_counted(mode, capsys):
    run(mode=mode, nan="terminated")
    rows = stored_replay()[:]
    fell = (rows["dones"] == 1) & (rows["truncated"] == 0)
    assert rows["next_obs"][fell].equal(rows["obs"][fell])
    assert rows["rewards"][fell].unique().tolist() == [0]
    assert records()[-1]["rollout/not_finite_endings"] == fell.sum() > 0
    assert math.isfinite(records()[-1]["rollout/ep_rew_mean"])
    assert capsys.readouterr().err.count("not finite") == 1
    with pytest.raises(TrainingError, match=r"env 0, step 5: the .* is not finite"):
        run("run_dir=other", mode=mode, nan="truncated")


@pytest.mark.parametrize("key", ["critic", "privileged_state"])
def test_a_privileged_key_that_the_actor_sees_is_refused(key, capsys):
    make = partial(Sampled, gym.spaces.Dict({"state": BOUNDED, key: BOUNDED}))
    with pytest.raises(ConfigError, match=r"Set env.actor_keys=state"):
        small_run(make_env=make)
    small_run("env.actor_keys=state", "run_dir=other", make_env=make)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_evaluation_borrows_the_only_batch_and_closes_what_it_cuts(count):
    more = (f"collectors.count={count}", "eval.episodes=6", "eval.every=50")
    with pytest.raises(ConfigError, match=r"second one .*FileExistsError.*single_instance=true"):
        run(*more, "eval.episodes=1", kind=OnceAndSlowly)
    Path("licence").unlink()
    run(*more, "env.single_instance=true", "train.learning_starts=20", kind=Once)
    rows = true_rows()
    assert [record["eval/mean_ep_length"] for record in records()] == [(FALL + LIMIT) / 2] * 3
    ended = set(rows["episode_ids"][rows["dones"] == 1].tolist())
    cut = set(rows["episode_ids"].tolist()) - ended
    assert len(cut) > 4  # more than the run's own end leaves open


def test_a_borrowed_batch_gets_time_to_finish_its_episodes(capsys):
    more = ("env.single_instance=true", "eval.episodes=1", "eval.every=8", "log.every=1000")
    run(*more, kind=Once, limit=10)
    assert [record["step"] for record in records()] == [80, 152]
    assert "so it comes every 80 steps" in capsys.readouterr().err


def test_thousands_of_envs_are_stored_in_pieces(monkeypatch):
    monkeypatch.setattr("collectors.chunk.PIECE_BYTES", 10_000)
    sizes = ("env.num_envs=2000", "replay.capacity=20000", "train.total_steps=15000")
    run(*sizes, "train.updates_per_step=0.001", "env.autoreset=no_final_obs", mode="no_final_obs")
    rows = stored_replay()[:]
    assert rows["steps"].equal(rows["obs"][:, 0].long())
    assert rows["rewards"].max() == LIMIT - 1
    assert len(rows["rewards"]) == records()[-1]["step"] == 15_000
