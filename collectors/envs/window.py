"""The recent past of each env, as a policy with history takes it."""

from typing import Any

import numpy as np

from collectors.envs.spaces import Spaces
from collectors.support.tree import map_leaves, with_actions


class Window:
    """As in the replay, an episode's first observation pads, with an action of zero."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self._length, self._has_actions = spaces.history or 1, spaces.history_actions
        stored = spaces.stored_action
        self.actions = np.zeros((count, *stored.shape), stored.dtype)  # the last ones taken
        self.held: Any = None  # each part as [envs, history, ...], oldest first

    def push(self, obs: Any, starts: np.ndarray) -> Any:
        """`starts` says where an episode begins. The arrays returned are never changed."""
        if self._has_actions:
            actions = self.actions.copy()
            actions[starts] = 0
            obs = with_actions(obs, actions)
        if self.held is None:
            self.held = map_leaves(lambda new: new[:, None].repeat(self._length, axis=1), obs)
            return self.held

        def slid(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            window = np.concatenate([old[:, 1:], new[:, None]], axis=1)
            window[starts] = new[starts, None]
            return window

        self.held = map_leaves(slid, self.held, obs)
        return self.held
