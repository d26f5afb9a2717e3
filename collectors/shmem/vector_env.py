"""`ShmemVectorEnv`: Gymnasium's vector API over worker processes and shared memory."""

import pickle
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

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
    order. Without `workers`, and with more envs than cores, two extra envs are built and
    stepped briefly, to see whether steps compute or wait, and whether envs can share a process.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Env]],
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        workers: int | None = None,
        observation_mode: str | tuple[Space, Space] = "same",
    ) -> None:
        makers = list(env_fns)
        self.num_envs = len(makers)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if not makers or not all(map(callable, makers)):
            raise ValueError("env_fns must hold at least one function that makes an env")
        if workers is not None and workers < 1:
            raise ValueError(f"workers is {workers}; it must be at least 1, or None to choose")
        if not (
            observation_mode in ("same", "different")
            or (isinstance(observation_mode, tuple) and len(observation_mode) == 2)
        ):
            raise ValueError(
                f"observation_mode is {observation_mode!r}; use 'same', 'different', or a pair of "
                "the batch's space and one env's"
            )
        self.observation_mode = observation_mode
        self._pending: tuple[str, Callable[[list[Any]], Any]] | None = None
        pickles = list(map(pickled, makers))
        self.workers = min(workers or best_count(pickles), self.num_envs)
        with unnamed_file() as file:
            self._workers = Workers(self.num_envs, self.workers, [file.fileno()])
            try:
                self._build(pickles, file.fileno())
            except BaseException:
                self._workers.close()
                raise

    def _build(self, makers: list[bytes], descriptor: int) -> None:
        shares = dict(enumerate(self._workers.shares))
        replies = self._workers.ask(
            {number: ("build", {i: makers[i] for i in share}) for number, share in shares.items()}
        )
        found = [description for reply in replies for description in reply]
        obs_space, action_space, metadata, self.render_mode = found[0]
        try:
            structures = [
                (structure_of(one[0], "observation"), structure_of(one[1], "action"))
                for one in found
            ]
        except ValueError as error:
            raise UnusableEnvError(str(error)) from None
        for index, (own_obs, own_action, *_) in enumerate(found):
            alike = own_obs == obs_space or self.observation_mode != "same"
            if not (alike and own_action == action_space and structures[index] == structures[0]):
                raise UnusableEnvError(
                    f"env {index} has the spaces {own_obs, own_action}, but env 0 has "
                    f"{obs_space, action_space}; all envs of a vector need the same. With "
                    "observation_mode='different', the observations' bounds may differ"
                )
        self.metadata = {**(metadata or {}), "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = obs_space, action_space
        self.action_space = batch_space(action_space, self.num_envs)
        if isinstance(self.observation_mode, tuple):
            self.observation_space, self.single_observation_space = self.observation_mode
        elif self.observation_mode == "different":
            self.observation_space = batch_differing_spaces([one[0] for one in found])
        else:
            self.observation_space = batch_space(obs_space, self.num_envs)
        self._arrays = map_arrays(descriptor, self.num_envs, *structures[0])
        self._action_columns = list(leaves(self._arrays["actions"]))
        attach = ("attach", descriptor, self.num_envs, self.autoreset_mode)
        self._workers.ask(dict.fromkeys(shares, attach))
        self._all_shares = shares

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """Copies of the envs' generators."""
        return self.get_attr("np_random")

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
        ids: Ids = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Env i gets `seed + i`. `options["reset_mask"]` works as in Gymnasium."""
        self.reset_async(seed, options, ids=ids)
        return self.reset_wait()

    def reset_async(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
        *,
        ids: Ids = None,
    ) -> None:
        self._require_idle("reset")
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
        self._workers.send(
            {n: ("reset", share, [seeds[i] for i in share], options) for n, share in shares.items()}
        )
        rows = None if ids is None else chosen

        def finish(replies: list[Any]) -> tuple[Any, dict[str, Any]]:
            return self._read("obs", rows), self._merged_infos(shares, replies, rows)

        self._pending = "reset", finish

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        return self._wait("reset", timeout)

    def step(self, actions: Any, *, ids: Ids = None) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.step_async(actions, ids=ids)
        return self.step_wait()

    def step_async(self, actions: Any, *, ids: Ids = None) -> None:
        self._require_idle("step")
        rows = None if ids is None else self._checked_ids(ids)
        for path, column in self._action_columns:
            given = to_numpy(leaf_at(actions, path))
            wanted = column.shape if rows is None else (len(rows), *column.shape[1:])
            if given.shape != wanted:
                raise ValueError(
                    f"{dotted('actions', *path)} need the shape {wanted}, not {given.shape}"
                )
            column[... if rows is None else rows] = given
        shares = self._all_shares if rows is None else self._shares(rows)
        self._workers.send({n: ("step", share) for n, share in shares.items()}, pickle.dumps)

        def finish(replies: list[Any]) -> tuple[Any, ...]:
            info = infos.merge_tables(replies) if rows is None else None
            if info is None:
                info = self._merged_infos(shares, replies, rows)
            flags = self._read("terminated", rows), self._read("truncated", rows)
            return self._read("obs", rows), self._read("rewards", rows), *flags, info

        self._pending = "step", finish

    def step_wait(self, timeout: float | None = None) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._wait("step", timeout)

    def call(self, name: str, *args: Any, ids: Ids = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or read the attribute if it is not callable."""
        self.call_async(name, *args, ids=ids, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, ids: Ids = None, **kwargs: Any) -> None:
        self._require_idle("call")
        if name in ("reset", "step", "close"):
            raise ValueError(f"use the vector env's own {name}(), which keeps its arrays current")
        chosen = self._checked_ids(ids)
        shares = self._shares(chosen)
        self._workers.send(
            {number: ("call", share, name, args, kwargs) for number, share in shares.items()}
        )

        def finish(replies: list[Any]) -> tuple[Any, ...]:
            results = dict(zip(chain(*shares.values()), chain(*replies), strict=True))
            return tuple(results[index] for index in chosen)

        self._pending = "call", finish

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return self._wait("call", timeout)

    def get_attr(self, name: str, *, ids: Ids = None) -> tuple[Any, ...]:
        return self.call(name, ids=ids)

    def set_attr(self, name: str, values: Any, *, ids: Ids = None) -> None:
        """A list or a tuple has a value for each env; anything else is given to all."""
        self._require_idle("set_attr")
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
        self._pending = None
        if hasattr(self, "_workers"):
            self._workers.close()

    def __enter__(self) -> "ShmemVectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_idle(self, name: str) -> None:
        if self._pending is not None:
            pending = self._pending[0]
            raise AlreadyPendingCallError(f"call {pending}_wait() before {name}", pending)

    def _wait(self, name: str, timeout: float | None) -> Any:
        """After a time-out the call is given up, and the next one waits until it has ended."""
        if self._pending is None or self._pending[0] != name:
            raise NoAsyncCallError(f"call {name}_async() before {name}_wait()", name)
        (_, finish), self._pending = self._pending, None
        return finish(self._workers.replies(timeout))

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
