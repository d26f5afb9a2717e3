"""A batch in which any false row shows.

An observation is [t, env, start], and `start` is drawn anew for each episode. The reward is t. Odd
envs terminate at `FALL`, and the others run into the time limit, if there is one.
"""

import gymnasium as gym
import numpy as np
import torch

from tests.helpers import stored_replay

FALL, LIMIT = 3, 5
OBSERVED = gym.spaces.Box(-np.inf, np.inf, (3,))
PRIVILEGED = gym.spaces.Box(-np.inf, np.inf, (4,))
BOUNDED, UNBOUNDED = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Box(-np.inf, np.inf, (2,))


class Counting:
    """Like the real simulators, it hands out the same tensors again and again."""

    def __init__(self, count, limit=LIMIT, seed=None):
        self.count, self.limit, self.generator = count, limit, np.random.default_rng(seed)
        self.privileged = torch.zeros(count, 4)
        self.privileged[:, 1], self.privileged[:, 3] = torch.arange(count), 42
        self.obs, self.t = self.privileged[:, :3], self.privileged[:, 0]
        self.rewards = torch.zeros(count)
        self.terminated, self.truncated = torch.zeros(2, count, dtype=torch.bool)

    def reset(self, envs=slice(None), seed=None):
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        starts = torch.from_numpy(self.generator.random(self.count, np.float32))
        self.obs[envs, 0], self.obs[envs, 2] = 0, starts[envs]

    def step(self, actions):
        if actions.to("cpu").shape != (self.count, 2):  # an array has no `to`
            raise ValueError(f"the actions have the shape {actions.shape}")
        self.t += 1
        self.rewards[:] = self.t
        self.terminated[:] = (self.t == FALL) & (self.obs[:, 1] % 2 == 1)
        self.truncated[:] = self.t >= (self.limit or np.inf)
        return self.terminated | self.truncated


def true_rows(limit=LIMIT, final_obs=True, actor=None, critic=None, falls_end=True):
    """The run's stored rows, once they are found to be the very steps that were taken."""
    rows = stored_replay()[:]
    obs, following = (rows[key][actor] if actor else rows[key] for key in ("obs", "next_obs"))
    t, fell = obs[:, 0] + 1, (obs[:, 0] + 1 == FALL) & (obs[:, 1] % 2 == 1) & falls_end
    seen = ~fell | final_obs
    assert (following - obs)[seen].unique(dim=0).tolist() == [[1, 0, 0]]
    assert rows["rewards"].equal(t)
    assert rows["steps"].equal(obs[:, 0].long())
    assert ((rows["dones"] == 1) & (rows["truncated"] == 0)).equal(fell)
    assert (rows["truncated"] == 1).equal((t == limit) & ~fell)
    assert t.max() == (limit if final_obs else limit - 1)
    # Rows share an episode exactly if they share a start.
    pairs = torch.stack([rows["episode_ids"].double(), obs[:, 2].double()], 1).unique(dim=0)
    assert len(pairs) == len(rows["episode_ids"].unique()) == len(obs[:, 2].unique())
    if critic:
        assert rows["critic"][critic][:, :3].equal(obs)
        assert rows["next_critic"][critic][:, :3].equal(following)
    return rows
