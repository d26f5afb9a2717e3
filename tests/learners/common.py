import pytest
import torch
from gymnasium import spaces as gym_spaces

from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.spaces import stored_structure
from collectors.support.tree import map_leaves
from learners.interface import RunnerPlan
from learners.settings import Settings
from offpolicy.algorithms import learner_class
from offpolicy.replay.batches import torch_dtype

ALGORITHMS = ("sac", "td3", "discrete", "mixed")
ACTIONS = {
    "discrete": gym_spaces.Discrete(3),
    "mixed": gym_spaces.Tuple(
        [gym_spaces.Discrete(3), gym_spaces.Box(-1, 1, (2,)), gym_spaces.MultiDiscrete([2, 4])]
    ),
}
VECTOR = gym_spaces.Box(-1, 1, (3,))
EVERY_PART = {
    **dict.fromkeys(("normalize_obs", "damp_sparse_obs", "normalize_rewards", "layer_norm"), True),
    "critic_activation": "silu",
    "pessimism": 0.5,
    "actor_hidden": (8,),
    "actor_lr": 1e-4,
    "critics": 3,
    "target_critics": 2,
    "target_period": 3,
    "entropy_backup": False,
    "max_grad_norm": 0.5,
    "weight_decay": 0.001,
}


def make_learner(algo, observation=VECTOR, device="cpu", actions=None, history=None, **settings):
    actions = actions or ACTIONS.get(algo, gym_spaces.Box(-1, 1, (2,)))
    spaces = describe(observation, actions, SpaceOptions(history=history)).windowed
    settings = {"hidden": (16, 16), "policy_delay": 2 if algo == "td3" else 1} | settings
    return learner_class(algo)(spaces, Settings(**settings), device)


def make_batch(learner, rows=16, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def draw(array):
        shape, dtype = (rows, *array.shape), torch_dtype(array.dtype)
        if dtype.is_floating_point:
            return torch.rand(shape, generator=generator) * 2 - 1
        return torch.randint(256 if dtype == torch.uint8 else 2, shape, generator=generator).to(
            dtype
        )

    obs = stored_structure(learner.spaces.actor)
    batch = map_leaves(draw, {"obs": obs, "next_obs": obs, "actions": learner.spaces.stored_action})
    batch["rewards"] = torch.randn(rows, generator=generator)
    batch["dones"], batch["truncated"] = (torch.arange(rows) % k == 0 for k in (3, 6))
    batch["dones"], batch["truncated"] = batch["dones"].float(), batch["truncated"].float()
    return map_leaves(lambda tensor: tensor.to(learner.device), batch)


def make_block(learner, count, rows=16, seed=0):
    batches = [make_batch(learner, rows, seed + index) for index in range(count)]
    return map_leaves(lambda *columns: torch.stack(columns), *batches)


def plan_with(**changes):
    plan = {"plain": False, "use_cache": True, "compile": True, "required": False, "wait": False}
    return RunnerPlan(**plan | {"threaded": False, "warn": pytest.fail} | changes)


def assert_agree(fast, plain, tolerance=1e-5):
    """Blocks of several lengths, which begin at every place in the actor's period."""
    for seed, count in enumerate((1, 2, 1, 3, 2, 1)):
        block, close = (
            make_block(plain, count, seed=3 * seed),
            {"atol": tolerance, "rtol": tolerance},
        )
        found, expected = (one.update_block(block, lambda: False) for one in (fast, plain))
        torch.testing.assert_close(found, expected, **close)
        torch.testing.assert_close(fast.state_dict(), plain.state_dict(), **close)
        # Rounding that piles up will one day flip a ReLU, so each block starts level.
        fast.load_state_dict(plain.state_dict())
