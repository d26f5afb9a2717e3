"""What runs in a worker process: a few envs, writing into their rows of the shared arrays."""

import copy
import os
import pickle
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from operator import itemgetter
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode

from collectors.envs.checks import FormError, as_array, checked_call
from collectors.envs.single import trials
from collectors.errors import UnusableEnvError
from collectors.shmem import infos
from collectors.shmem.arrays import Channel, map_arrays
from collectors.support.isolation import EnvScope, leave_if_forked
from collectors.support.process import protect_closing
from collectors.support.tree import dotted, leaf_at, leaves, map_leaves, structure_of


class EnvWorker:
    """Each public method is a command. `ids` are positions in the whole vector."""

    def __init__(self) -> None:
        self._envs: dict[int, Env] = {}
        self._ended: set[int] = set()
        self._stepped: set[int] = set()
        self.current = -1  # the env to blame for an exception

    def build(self, makers: dict[int, bytes]) -> list[tuple[Any, ...]]:
        """Each maker is pickled alone, so that envs which share a worker share no object."""
        for self.current, make in makers.items():
            self._envs[self.current] = pickle.loads(make)()
        return [
            (env.observation_space, env.action_space, env.metadata, env.render_mode)
            for env in self._envs.values()
        ]

    def attach(self, descriptor: int, num_envs: int, mode: AutoresetMode) -> None:
        env = next(iter(self._envs.values()))
        obs = structure_of(env.observation_space, "the observation")
        action = structure_of(env.action_space, "the action")
        self._arrays = map_arrays(descriptor, num_envs, obs, action)
        self._columns = {name: list(leaves(self._arrays[name])) for name in ("obs", "final_obs")}
        self._mode = mode

    def reset(self, ids: Sequence[int], seeds: Sequence[int | None], options: Any) -> Any:
        found = []
        for self.current, seed in zip(ids, seeds, strict=True):
            env = self._envs[self.current]
            obs, info = checked_call(env.reset, 2, seed=seed, options=options)
            self._write("obs", obs)
            self._ended.discard(self.current)
            found.append(info)
        return infos.pack(found)

    def step(self, ids: Sequence[int]) -> Any:
        arrays, found = self._arrays, []
        rewards, terminations, truncations = (
            arrays["rewards"],
            arrays["terminated"],
            arrays["truncated"],
        )
        actions = map_leaves(np.ndarray.copy, arrays["actions"])  # an env may keep its action
        plain = isinstance(actions, np.ndarray)
        for index in ids:
            self.current = index
            env = self._envs[index]
            if index in self._ended:
                if self._mode is AutoresetMode.DISABLED:
                    raise RuntimeError("its episode has ended, and autoreset is disabled; reset it")
                self._ended.remove(index)
                (obs, info), reward, terminated, truncated = env.reset(), 0.0, False, False
            else:
                action = actions[index] if plain else map_leaves(itemgetter(index), actions)
                obs, reward, terminated, truncated, info = self._step(env, index, action)
            rewards[index], terminations[index], truncations[index] = reward, terminated, truncated
            if terminated or truncated:
                if self._mode is AutoresetMode.SAME_STEP:
                    self._write("final_obs", obs)
                    final = {"final_obs": None, "final_info": copy.deepcopy(info)}
                    obs, info = env.reset()
                    info = final | info
                else:
                    self._ended.add(index)
            self._write("obs", obs)
            found.append(info)
        return infos.pack(found)

    def call(self, ids: Sequence[int], name: str, args: Any, kwargs: Any) -> list[Any]:
        results = []
        for self.current in ids:
            attribute = self._envs[self.current].get_wrapper_attr(name)
            results.append(attribute(*args, **kwargs) if callable(attribute) else attribute)
        return results

    def set_attr(self, ids: Sequence[int], values: Sequence[Any], name: str) -> None:
        for self.current, value in zip(ids, values, strict=True):
            self._envs[self.current].set_wrapper_attr(name, value)

    def waiting_share(self) -> float:
        return trials.waiting_share(self._envs[0])

    def share_state(self) -> bool | None:
        return trials.share_state(self._envs[0], self._envs[1])

    def close(self) -> None:
        protect_closing()
        while self._envs:
            self._envs.popitem()[1].close()

    def _step(self, env: Env, index: int, action: Any) -> Any:
        if index in self._stepped:
            return env.step(action)
        self._stepped.add(index)
        return checked_call(env.step, 5, action)

    def _write(self, name: str, obs: Any) -> None:
        for path, column in self._columns[name]:
            field = dotted("observation", *path) if path else "observation"
            try:
                value = leaf_at(obs, path) if path else obs
                usual = type(value) is np.ndarray and value.shape == column.shape[1:]
                if not (usual and (value.dtype == column.dtype or column.dtype.kind == "f")):
                    value = as_array(value, column.shape[1:], column.dtype, field)
            except (KeyError, IndexError, TypeError):
                raise UnusableEnvError(f"the env returned no array for {field}") from None
            except FormError as error:
                raise UnusableEnvError(f"{error}. Correct the env or its space") from None
            column[self.current] = value


def serve(connection: Connection, may_spin: bool) -> None:
    channel, worker = Channel(connection.fileno(), may_spin), EnvWorker()
    scope, owner = EnvScope(own_process=True), os.getpid()
    try:
        channel.send(pickle.dumps((True, None)))
        while True:
            channel.ready(None)
            command, *args = channel.receive()
            if command == "close":
                return
            try:
                if command == "step":  # too frequent for the scope's system calls
                    reply = worker.step(*args)
                else:
                    with scope:
                        reply = getattr(worker, command)(*args)
                fast = command == "step" and isinstance(reply, tuple)
                body = (pickle if fast else cloudpickle).dumps((True, reply))
            except Exception as error:
                leave_if_forked(owner, error)
                failure = (worker.current, _portable(error), traceback.format_exc())
                body = cloudpickle.dumps((False, failure))
            channel.send(body)
    finally:
        leave_if_forked(owner, sys.exception())
        worker.close()


def _portable(error: Exception) -> Exception:
    try:
        return cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
