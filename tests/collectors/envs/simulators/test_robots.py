"""The real simulators, on a CPU. `scripts/test-simulators` chooses each test by its library."""

import gymnasium as gym
import pytest
import torch

from collectors.support.isolation import seed_global_generators
from collectors.support.tree import map_leaves
from offpolicy import train
from tests.helpers import records, small_run, stored_replay
from tests.stand_ins.replaying import Replay, noted_calls

pytestmark = [pytest.mark.simulator, pytest.mark.slow, pytest.mark.timeout(1800)]
STEPS = ("train.total_steps=5000", "train.learning_starts=4800", "replay.capacity=6000")


def test_fast_reaches_900_on_playgrounds_cartpole():
    task = ("env.library=playground", "env.id=CartpoleBalance", "env.num_envs=16")
    summary = train("fast", *task, "train.stop_return=900", "train.total_steps=200000")
    assert summary.eval_return >= 900
    assert any("env/reward/upright" in record for record in records(summary.run_dir))


def test_maniskills_rows_are_those_of_its_own_vector_env(monkeypatch):
    from mani_skill.envs.sapien_env import BaseEnv
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    resets = noted_calls(monkeypatch, BaseEnv, "reset")
    small_run("env.library=maniskill", "env.id=PickCube-v1", *STEPS)
    assert "rollout/success_rate" in records()[-1]

    seed = [one["seed"] for one in resets if one.get("seed")][-1]
    env = ManiSkillVectorEnv(gym.make("PickCube-v1", num_envs=1), ignore_terminations=True)
    seed_global_generators(seed)  # from which it draws every start but the first
    obs = env.reset(seed=seed)[0].clone()
    replay = Replay(obs)
    while replay:
        following, rewards, _, truncated, info = env.step(replay.actions())
        replay.check(
            0,
            obs=obs[0],
            next_obs=info.get("final_observation", following)[0],
            rewards=rewards[0],
            dones=truncated[0],
            truncated=truncated[0],
        )
        obs = following.clone()
        if truncated[0]:
            replay.begin(0, obs[0])
    assert replay.checked == len(replay.rows["rewards"]) == 5000


def test_mjlabs_rows_are_those_of_the_env_stepped_directly(monkeypatch):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    name, count = "Mjlab-Velocity-Flat-Unitree-Go1", 20
    resets = noted_calls(monkeypatch, ManagerBasedRlEnv, "reset")
    builds = noted_calls(monkeypatch, ManagerBasedRlEnv, "__init__")
    settings = (f"env.num_envs={count}", "env.action_low=-1", "env.action_high=1")
    shorter = ("env.kwargs.episode_length_s=2", "env.kwargs.device=cpu")
    small_run("env.library=mjlab", f"env.id={name}", *settings, *shorter, *STEPS)
    assert any("env/Episode_Reward/upright" in record for record in records())

    config = load_env_cfg(name)
    config.scene.num_envs, config.seed, config.episode_length_s = count, builds[0][1].seed, 2
    config.auto_reset = False
    env = ManagerBasedRlEnv(config, "cpu")
    obs = env.reset(seed=[one["seed"] for one in resets if one.get("seed")][-1])[0]
    replay = Replay(obs["actor"], "actor")
    while replay:
        before = map_leaves(torch.clone, obs)
        result = env.step(torch.from_numpy(replay.actions()))[:4]
        obs, rewards, terminated, truncated = map_leaves(torch.clone, result)
        last, ended = obs, terminated | truncated
        if ended.any():  # a reset also draws new noise for the others
            obs = env.reset(env_ids=ended.nonzero()[:, 0])[0]
        for i in range(count):
            following = last if ended[i] else obs
            replay.check(
                i,
                obs={"actor": before["actor"][i]},
                critic={"critic": before["critic"][i]},
                next_obs={"actor": following["actor"][i]},
                next_critic={"critic": following["critic"][i]},
                rewards=rewards[i],
                dones=ended[i],
                truncated=truncated[i] & ~terminated[i],
            )
            if ended[i]:
                replay.begin(i, obs["actor"][i])
    assert replay.checked == len(replay.rows["rewards"]) == 5000
    assert replay.rows["dones"].sum() > replay.rows["truncated"].sum() > 0


@pytest.mark.parametrize("task", ["Ball", "FilteredBall"])
def test_isaaclabs_rows_are_true_with_and_without_final_observations(task):
    env = {"library": "isaaclab", "id": f"tests.stand_ins.isaac_task:Isaac-{task}", "num_envs": 4}
    env |= {"max_episode_steps": 5, "action_low": -1, "action_high": 1, "kwargs": {"device": "cpu"}}
    small_run({"env": env}, "collectors.count=1", "eval.episodes=4")
    rows = stored_replay()[:]
    obs, following = rows["obs"]["policy"], rows["next_obs"]["policy"]
    fell = (obs[:, 0] == 2) & (obs[:, 1] % 2 == 1)
    assert fell.equal(rows["dones"] > rows["truncated"]) and rows["steps"].equal(obs[:, 0].long())
    assert (following - obs)[~fell, :2].unique(dim=0).tolist() == [[1, 0]]
    assert rows["truncated"].any() == (task == "Ball")
    assert following[:, 2].min() < 0  # the ball does drop
    assert rows["rewards"][~fell].unique().tolist() == [1]  # the curriculum's last weight
    assert records()[-1]["eval/mean_ep_length"] == 4
