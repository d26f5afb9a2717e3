"""Compares a run's rows with a simulator that is stepped directly, with the stored actions."""

import numpy as np
import torch

from collectors.support.tree import map_leaves, to_numpy
from tests.helpers import stored_replay


def noted_calls(monkeypatch, owner, name):
    """Each call's arguments, by place or name, which is how a test learns the run's seeds."""
    calls, original = [], getattr(owner, name)

    def noting(*args, **kwargs):
        calls.append(dict(enumerate(args)) | kwargs)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, noting)
    return calls


class Replay:
    """The stored rows, env by env. An episode is found by its first observation."""

    def __init__(self, first_obs, key=None):
        self.rows = rows = stored_replay()[:]
        starts = (rows["steps"] == 0).nonzero()[:, 0].tolist()
        obs = rows["obs"][key] if key else rows["obs"]
        self._unclaimed = {obs[row].numpy().tobytes(): row for row in starts}
        self._queues = [self._episode(one) for one in first_obs]
        self.checked = 0

    def actions(self):
        """Zeros for an env whose rows have run out."""
        actions = self.rows["actions"].numpy()
        return np.stack([actions[one[0]] if one else 0 * actions[0] for one in self._queues])

    def check(self, env, **expected):
        """The env's next row."""
        if self._queues[env]:
            row = self._queues[env].pop(0)
            stored = map_leaves(lambda x: x[row].numpy(), {key: self.rows[key] for key in expected})
            map_leaves(np.testing.assert_array_equal, stored, map_leaves(_stored_form, expected))
            self.checked += 1

    def begin(self, env, obs):
        self._queues[env] = self._episode(obs)

    def __bool__(self):
        return any(self._queues)

    def _episode(self, obs):
        if (row := self._unclaimed.pop(_stored_form(obs).tobytes(), None)) is None:
            return []
        ids = self.rows["episode_ids"]
        return torch.nonzero(ids == ids[row])[:, 0].tolist()


def _stored_form(values):
    return to_numpy(values).astype(np.float32)
