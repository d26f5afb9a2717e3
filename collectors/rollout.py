"""`RolloutBuffer`: storage for one rollout of a vector env, allocated once."""

from typing import Any

import numpy as np

from collectors.support.tree import ArraySpec, dotted, leaves, map_leaves, spec, structure_of

OBSERVED = {"obs": "final_obs", "critic": "final_critic"}
KEPT_IN_EXTRA_SLOT = ("obs", "critic", "value")


class RolloutBuffer:
    """Every field is [num_envs, rollout_len + 1, ...]: tensors, or with `device=None` arrays.

    The extra slot holds the last obs and value, and zeros in the other fields. Where `done` is set,
    the next slot's obs begins a new episode, and `final_obs` holds how the old one ended.
    """

    def __init__(
        self,
        num_envs: int,
        rollout_len: int,
        obs_dim: Any,
        action_dim: Any,
        device: Any = "cpu",
        *,
        critic_dim: Any = 0,
    ) -> None:
        for name, count in (("num_envs", num_envs), ("rollout_len", rollout_len)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise ValueError(f"{name} is {count!r}; it must be an integer of at least 1")
        self.num_envs, self.rollout_len, self.device = num_envs, rollout_len, device
        fields = {"action": structure_of(action_dim, "action_dim")}
        fields["obs"] = fields["final_obs"] = structure_of(obs_dim, "obs_dim")
        if critic_dim not in (None, 0):
            fields["critic"] = fields["final_critic"] = structure_of(critic_dim, "critic_dim")
        fields |= dict.fromkeys(("sample_log_prob", "value", "reward"), spec(()))
        fields |= dict.fromkeys(("done", "terminated", "truncated"), spec((), bool))
        self._storage: dict[str, Any] = map_leaves(self._allocate, fields)
        self._rollout: dict[str, Any] = {}
        self._steps = 0  # of the rollout that waits

    def _allocate(self, array: ArraySpec) -> Any:
        zeros = np.zeros((self.num_envs, self.rollout_len + 1, *array.shape), array.dtype)
        if self.device is None:
            return zeros
        import torch

        return torch.from_numpy(zeros).to(self.device)

    def is_full(self) -> bool:
        return self._steps > 0

    def start_rollout(self) -> dict[str, Any]:
        """The storage, to be filled in place. Fields that a consumer attached are dropped."""
        if self.is_full():
            raise RuntimeError("a rollout is waiting; get() it before starting the next")
        self._rollout.clear()
        self._rollout.update(map_leaves(lambda array: array, self._storage))
        return self._rollout

    def add(self, rollout: dict[str, Any], *, steps: int | None = None) -> None:
        """Mark the storage as filled. One that was cut short has its extra slot at `steps`."""
        if self.is_full():
            raise RuntimeError("a rollout is already waiting; get() it first")
        if rollout is not self._rollout:
            raise ValueError("this is not the buffer's storage; fill what start_rollout() returns")
        steps = self.rollout_len if steps is None else steps
        if not 1 <= steps <= self.rollout_len:
            raise ValueError(f"steps is {steps}; it must lie between 1 and {self.rollout_len}")
        given, leading = dict(leaves(rollout)), (self.num_envs, self.rollout_len + 1)
        for path, own in leaves(self._storage):
            if own.shape[:2] != leading or given.get(path) is not own:
                raise ValueError(
                    f"{dotted(*path)} is no longer the buffer's own storage of shape "
                    f"[{self.num_envs}, {self.rollout_len + 1}, ...]; write into it in place"
                )
        for path, own in leaves(self._storage):
            if path[0] not in KEPT_IN_EXTRA_SLOT:
                own[:, steps] = 0
        self._steps = steps

    def get(self, flatten: bool = True) -> dict[str, Any]:
        """Take the rollout: as copied transitions, env by env, or as the storage itself."""
        if not self.is_full():
            raise RuntimeError("the buffer is empty; add() a rollout first")
        steps, self._steps = self._steps, 0
        if not flatten:
            return self._rollout

        def rows(array: Any, start: int = 0) -> Any:
            window = array[:, start : start + steps]
            window = window.copy() if isinstance(window, np.ndarray) else window.clone()
            return window.reshape(self.num_envs * steps, *array.shape[2:])

        def successors(obs: Any, final: Any) -> Any:
            following = rows(obs, 1)
            following[ended.reshape(-1)] = final[:, :steps][ended]
            return following

        own = self._storage
        ended = (own["done"] | own["terminated"] | own["truncated"])[:, :steps]
        kept = {name: tree for name, tree in own.items() if name not in OBSERVED.values()}
        transitions: dict[str, Any] = map_leaves(rows, kept)
        for name, final in OBSERVED.items():
            if name in own:
                transitions[f"next_{name}"] = map_leaves(successors, own[name], own[final])
        for name in self._rollout.keys() - own.keys():  # such as advantages
            shape = tuple(getattr(self._rollout[name], "shape", ()))
            if len(shape) > 1 and shape[0] == self.num_envs and shape[1] >= steps:
                transitions[name] = rows(self._rollout[name])
        return transitions
