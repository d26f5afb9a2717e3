"""A simulator whose tensors are on another device, which is real or a stand-in."""

from collections import Counter

import gymnasium as gym
import pytest
import torch

from collectors.envs.batched.tensors import to_host
from collectors.support.tree import map_leaves
from tests.helpers import CUDA, records, small_run, stored_replay
from tests.stand_ins.counting import OBSERVED, PRIVILEGED, Counting, true_rows

SETTINGS = ("env.vectorization=native", "env.actor_keys=policy", "env.critic_keys=critic")
CALLS = Counter()


class Remote(torch.Tensor):
    """As on a GPU, its values can be reached only through a copy."""

    is_cpu = False

    def cpu(self):
        CALLS["copy"] += 1
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self):
        raise TypeError("it is not on the host")


class Simulator:
    single_observation_space = gym.spaces.Dict(policy=OBSERVED, critic=PRIVILEGED)
    single_action_space = gym.spaces.Box(0, 4, (2,))
    num_envs = 4

    def __init__(self, move):
        self.move, self.world = move, Counting(self.num_envs)
        self.metadata = {"autoreset_mode": "same_step"}

    def reset(self, *, seed=None, options=None):
        self.world.reset(seed=seed)
        return map_leaves(self.move, self._obs()), {}

    def step(self, actions):
        CALLS["step"] += 1
        world = self.world
        ended = world.step(actions)
        world.privileged[:, 3] = torch.tensor(actions[:, 0].tolist())
        info = {"final_obs": self._obs(), "success": world.terminated, "speed": world.t.double()}
        info = map_leaves(torch.clone, info)
        world.reset(ended)
        result = self._obs(), world.rewards, world.terminated, world.truncated, info
        return map_leaves(self.move, result)

    def _obs(self):
        return {"policy": self.world.obs, "critic": self.world.privileged}


def remote(tensor):
    return tensor.as_subclass(Remote)


def rows_with_applied_actions():
    rows = true_rows(actor="policy", critic="critic")
    torch.testing.assert_close(rows["next_critic"]["critic"][:, 3], 2 + 2 * rows["actions"][:, 0])
    return rows


@pytest.mark.slow
def test_tensors_of_every_dtype_and_layout_come_over_in_one_copy():
    grid = torch.arange(15.0).reshape(3, 5)
    tree = {"flags": grid[:, 0] > 1, "grid": (grid.T, grid.double()[1, 1]), "half": grid.half()}
    tree["column of one"] = grid[:1, 2]
    CALLS.clear()
    torch.testing.assert_close(to_host(map_leaves(remote, tree)), tree, rtol=0, atol=0)
    assert CALLS["copy"] == 1


@pytest.mark.slow
def test_a_step_costs_one_copy():
    def calls(steps):
        CALLS.clear()
        more = (f"train.total_steps={steps}", f"run_dir={steps}", "log.info_keys=speed")
        small_run(*SETTINGS, *more, make_env=lambda: Simulator(remote))
        return CALLS.copy()

    assert calls(200) - calls(160) == {"step": 10, "copy": 10}
    assert records("200")[-1].keys() >= {"info/speed", "rollout/success_rate"}


def test_acting_on_the_simulators_tensors_gives_the_rows_of_acting_on_the_host(monkeypatch):
    small_run(*SETTINGS, "run_dir=host", make_env=lambda: Simulator(torch.clone))
    monkeypatch.setattr("offpolicy.training.build.collectors_device", lambda *_: "cpu:0")
    small_run(*SETTINGS, make_env=lambda: Simulator(torch.clone))
    actions = rows_with_applied_actions()["actions"]
    torch.testing.assert_close(actions, stored_replay("host")[:]["actions"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("acting", ["auto", "cpu"])
@pytest.mark.parametrize("device", [CUDA])
def test_a_simulator_on_a_gpu(device, acting):
    more = (f"collectors.device={acting}", "collectors.count=1", "eval.episodes=4")
    small_run(*SETTINGS, *more, make_env=lambda: Simulator(lambda tensor: tensor.to(device)))
    rows_with_applied_actions()
    assert records()[-1]["eval/success_rate"] == 0.5
