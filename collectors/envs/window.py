"""The recent past of each env, as a policy takes it. Without history, that is the present."""

from typing import Any, TypeAlias

import numpy as np

from collectors.envs.spaces import Spaces
from collectors.support.tree import leaves, map_leaves, with_actions

WindowState: TypeAlias = tuple[np.ndarray, ...] | None  # the last actions, and each part's window


class Window:
    """As in the replay, an episode's first observation pads, with an action of zero."""

    def __init__(self, spaces: Spaces, count: int, state: WindowState = None) -> None:
        self._length, self._has_actions = spaces.history, spaces.history_actions
        stored = spaces.stored_action
        self.actions = np.zeros((count, *stored.shape), stored.dtype)  # the last ones taken
        self._held: Any = None  # each part as [envs, history, ...], oldest first
        if state is not None and self._length:
            if len(state[0]) != count:
                raise ValueError(
                    f"the policy has the history of {len(state[0])} envs, and now got {count} "
                    "observations. Call reset(), or give predict state=None, to begin new episodes"
                )
            self.actions[:], *windows = state
            held = dict(zip((part.name for part in spaces.windowed.actor), windows, strict=True))
            self._held = held.get("", held)

    @property
    def state(self) -> WindowState:
        return (self.actions, *(x for _, x in leaves(self._held))) if self._length else None

    def push(self, obs: Any, starts: np.ndarray) -> Any:
        """`starts` says where an episode begins. The arrays returned are never changed."""
        if not (length := self._length):
            return obs
        if self._has_actions:
            actions = self.actions.copy()
            actions[starts] = 0
            obs = with_actions(obs, actions)
        if self._held is None:
            self._held = map_leaves(lambda new: new[:, None].repeat(length, axis=1), obs)
            return self._held

        def slid(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            window = np.concatenate([old[:, 1:], new[:, None]], axis=1)
            window[starts] = new[starts, None]
            return window

        self._held = map_leaves(slid, self._held, obs)
        return self._held


def first_inputs(spaces: Spaces, obs: Any) -> Any:
    """What a network gets for these first observations of episodes."""
    count = len(next(leaves(obs))[1])
    return Window(spaces, count).push(obs, np.ones(count, bool))
