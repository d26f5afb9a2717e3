"""`ShmemVectorEnv`: Gymnasium's vector API over worker processes and shared memory."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from collectors.errors import UnusableEnvError
from collectors.shmem import infos
from collectors.shmem.arrays import map_arrays, unnamed_file
from collectors.shmem.workers import Workers, best_count
from collectors.support.process import pickled
from collectors.support.tree import dotted, leaf_at, leaves, map_leaves, structure_of, to_numpy

Ids = Sequence[int] | np.ndarray | None


class ShmemVectorEnv(VectorEnv):
    """Gives the same trajectories as `SyncVectorEnv`. What it returns is the caller's own.

    With `ids`, a method acts on those envs alone, and takes and returns one entry for each, in that
    order. Without `workers`, and with more envs than cores, one extra env is built and stepped
    briefly to see whether its steps compute or wait.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Env]],
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        workers: int | None = None,
    ) -> None:
        makers = list(env_fns)
        self.num_envs = len(makers)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if not makers or not all(map(callable, makers)):
            raise ValueError("env_fns must hold at least one function that makes an env")
        if workers is not None and workers < 1:
            raise ValueError(f"workers is {workers}; it must be at least 1, or None to choose")
        pickled(makers)
        self.workers = min(workers or best_count(makers), self.num_envs)
        with unnamed_file() as file:
            self._workers = Workers(self.num_envs, self.workers, [file.fileno()])
            try:
                self._build(makers, file.fileno())
            except BaseException:
                self._workers.close()
                raise

    def _build(self, makers: list[Callable[[], Env]], descriptor: int) -> None:
        shares = dict(enumerate(self._workers.shares))
        replies = self._workers.ask(
            {number: ("build", {i: makers[i] for i in share}) for number, share in shares.items()}
        )
        found = [description for reply in replies for description in reply]
        obs_space, action_space, metadata, self.render_mode = found[0]
        for index, description in enumerate(found):
            if description[:2] != (obs_space, action_space):
                raise UnusableEnvError(
                    f"env {index} has the spaces {description[:2]}, but env 0 has "
                    f"{found[0][:2]}; all envs of a vector need the same"
                )
        self.metadata = {**metadata, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = obs_space, action_space
        self.observation_space = batch_space(obs_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)
        try:
            structures = (
                structure_of(obs_space, "observation"),
                structure_of(action_space, "action"),
            )
        except ValueError as error:
            raise UnusableEnvError(str(error)) from None
        self._arrays = map_arrays(descriptor, self.num_envs, *structures)
        self._action_columns = list(leaves(self._arrays["actions"]))
        attach = ("attach", descriptor, self.num_envs, self.autoreset_mode)
        self._workers.ask(dict.fromkeys(shares, attach))
        self._step_all = {number: ("step", share) for number, share in shares.items()}

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
        ids: Ids = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Env i gets `seed + i`. `options["reset_mask"]` works as in Gymnasium."""
        chosen = self._checked_ids(ids)
        if seed is None or isinstance(seed, int | np.integer):
            seed = [None if seed is None else int(seed) + index for index in chosen]
        seeds = self._by_env(chosen, [None if one is None else int(one) for one in seed], "seeds")
        if options is not None and "reset_mask" in options:
            options = dict(options)
            mask = to_numpy(options.pop("reset_mask"))
            if mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise ValueError(f"reset_mask must hold {self.num_envs} bools, one for each env")
            seeds = {index: one for index, one in seeds.items() if mask[index]}
        shares = self._shares(list(seeds))
        replies = self._workers.ask(
            {n: ("reset", share, [seeds[i] for i in share], options) for n, share in shares.items()}
        )
        rows = None if ids is None else chosen
        return self._read("obs", rows), self._merged_infos(shares, replies, rows)

    def step(self, actions: Any, *, ids: Ids = None) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        rows = None if ids is None else self._checked_ids(ids)
        for path, column in self._action_columns:
            given = to_numpy(leaf_at(actions, path))
            wanted = column.shape if rows is None else (len(rows), *column.shape[1:])
            if given.shape != wanted:
                raise ValueError(
                    f"{dotted('actions', *path)} need the shape {wanted}, not {given.shape}"
                )
            column[... if rows is None else rows] = given
        if rows is None:
            replies = self._workers.ask(self._step_all, pickle.dumps)
            info = infos.merge_tables(replies)
            if info is None:
                info = self._merged_infos(dict(enumerate(self._workers.shares)), replies, None)
        else:
            shares = self._shares(rows)
            replies = self._workers.ask({n: ("step", share) for n, share in shares.items()})
            info = self._merged_infos(shares, replies, rows)
        flags = self._read("terminated", rows), self._read("truncated", rows)
        return self._read("obs", rows), self._read("rewards", rows), *flags, info

    def call(self, name: str, *args: Any, ids: Ids = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or read the attribute if it is not callable."""
        if name in ("reset", "step", "close"):
            raise ValueError(f"use the vector env's own {name}(), which keeps its arrays current")
        chosen = self._checked_ids(ids)
        shares = self._shares(chosen)
        replies = self._workers.ask(
            {number: ("call", share, name, args, kwargs) for number, share in shares.items()}
        )
        results: dict[int, Any] = {}
        for share, reply in zip(shares.values(), replies, strict=True):
            results.update(zip(share, reply, strict=True))
        return tuple(results[index] for index in chosen)

    def get_attr(self, name: str, *, ids: Ids = None) -> tuple[Any, ...]:
        return self.call(name, ids=ids)

    def set_attr(self, name: str, values: Any, *, ids: Ids = None) -> None:
        """A list or a tuple has a value for each env; anything else is given to all."""
        chosen = self._checked_ids(ids)
        listed = values if isinstance(values, list | tuple) else [values] * len(chosen)
        by_env = self._by_env(chosen, listed, "values")
        self._workers.ask(
            {
                number: ("set_attr", share, [by_env[index] for index in share], name)
                for number, share in self._shares(chosen).items()
            }
        )

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_workers"):
            self._workers.close()

    def __enter__(self) -> "ShmemVectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked_ids(self, ids: Ids) -> list[int]:
        chosen = list(range(self.num_envs)) if ids is None else to_numpy(ids).reshape(-1).tolist()
        valid = all(type(index) is int and 0 <= index < self.num_envs for index in chosen)
        if not valid or len(set(chosen)) < len(chosen):
            raise ValueError(f"ids is {chosen}; give distinct integers below {self.num_envs}")
        return chosen

    def _by_env(self, ids: list[int], values: Sequence[Any], name: str) -> dict[int, Any]:
        if len(values) != len(ids):
            raise ValueError(f"{len(values)} {name} were given for {len(ids)} envs")
        return dict(zip(ids, values, strict=True))

    def _shares(self, ids: list[int]) -> dict[int, list[int]]:
        shares = ([index for index in share if index in ids] for share in self._workers.shares)
        return {number: share for number, share in enumerate(shares) if share}

    def _read(self, name: str, rows: list[int] | None) -> Any:
        return map_leaves(
            np.ndarray.copy if rows is None else lambda all_rows: all_rows[rows], self._arrays[name]
        )

    def _merged_infos(
        self, shares: dict[int, list[int]], replies: list[Any], rows: list[int] | None
    ) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for share, reply in zip(shares.values(), replies, strict=True):
            for index, info in zip(share, infos.unpack(reply), strict=True):
                if "final_obs" in info and info["final_obs"] is None:
                    final = self._read("final_obs", [index])
                    info["final_obs"] = map_leaves(lambda column: column[0], final)
                merged = self._add_info(merged, info, index)
        return merged if rows is None else map_leaves(lambda column: column[rows], merged)
