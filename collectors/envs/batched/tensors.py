"""A simulator's tensors. The policy may act on them where they are, and a step costs one copy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from collectors.envs.checks import info_entry
from collectors.envs.infos import (
    FIGURES,
    FINAL_INFO,
    figures_in,
    final_obs_in,
    is_listed,
)
from collectors.envs.spaces import Spaces
from collectors.support.tree import leaf_at, leaves, map_leaves


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def first_tensor(tree: Any) -> Any:
    return next((leaf for _, leaf in leaves(tree) if is_tensor(leaf)), None)


def to_host(tree: Any) -> Any:
    """All its tensors on another device come over in one copy for each, since each copy waits."""
    by_device: dict[Any, dict[int, Any]] = {}
    for _, leaf in leaves(tree):
        if is_tensor(leaf) and not leaf.is_cpu:
            by_device.setdefault(leaf.device, {})[id(leaf)] = leaf
    copies = {key: copy for remote in by_device.values() for key, copy in _copied(remote.values())}
    return map_leaves(lambda leaf: copies.get(id(leaf), leaf), tree) if copies else tree


def _copied(tensors: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    import torch

    # The widest dtype first, so that each is aligned.
    tensors = sorted(tensors, key=lambda tensor: -tensor.element_size())
    flat = (tensor.detach().reshape(-1).contiguous() for tensor in tensors)
    # A single element counts as contiguous whatever its stride, but bytes need a stride of 1.
    pieces = [values.as_strided(values.shape, (1,)).view(torch.uint8) for values in flat]
    host = torch.cat(pieces).cpu()
    for tensor, end in zip(tensors, accumulate(map(len, pieces)), strict=True):
        yield id(tensor), host[end - tensor.nbytes : end].view(tensor.dtype).view(tensor.shape)


class TensorLink:
    """Carries actions to an env whose observations are tensors, and its results back."""

    def __init__(self, example: Any, spaces: Spaces, count: int, info_keys: Sequence[str]) -> None:
        import torch

        from collectors.envs.env_units import EnvUnits

        self._torch, self._spaces, self._count = torch, spaces, count
        self._info_keys = info_keys
        self.device, self._remote = example.device, not example.is_cpu
        self._units = EnvUnits(spaces).to(self.device)

    def tensor(self, array: np.ndarray) -> Any:
        """The array is given away."""
        return self._torch.from_numpy(array).to(self.device)

    def env_actions(self, actions: Any) -> Any:
        """From stored ones, in an array or a tensor, to tensors in the env's form."""
        if is_tensor(actions):
            return self._units.in_env_form(self._units(actions.to(self.device)))
        return self._units.in_env_form(self.tensor(self._spaces.to_env_units(actions)))

    def actor_input(self, obs: Any) -> Any:
        """The actor's parts, in the form in which they are stored."""
        tensors = {
            part.name: self._torch.as_tensor(leaf_at(obs, part.path))
            .to(getattr(self._torch, part.dtype))
            .reshape(self._count, *part.shape)
            for part in self._spaces.actor
        }
        return tensors.get("", tensors)

    def fetch_obs(self, obs: Any) -> Any:
        return to_host(self._used_parts(obs)) if self._remote else obs

    def fetch_step(self, actions: Any, result: Sequence[Any]) -> tuple[Any, ...]:
        """The actions, and then what the run reads of a step's five values."""
        if not self._remote:
            return actions, *result
        obs, rewards, terminated, truncated, info = result
        if isinstance(info, Mapping):
            info = self._used_entries(info)
        return to_host((actions, self._used_parts(obs), rewards, terminated, truncated, info))

    def _used_parts(self, obs: Any) -> Any:
        used: dict[Any, Any] = {}
        for part in self._spaces.actor + self._spaces.critic:
            try:
                value = leaf_at(obs, part.path)
            except (KeyError, IndexError, TypeError):
                continue  # the reader names it
            *groups, last = "", *part.path
            inner = used
            for key in groups:
                inner = inner.setdefault(key, {})
            inner[last] = value
        return used.get("", {})

    def _used_entries(self, info: Mapping[str, Any]) -> dict[str, Any]:
        used = _entries(info, self._info_keys) | {FIGURES: dict(figures_in(info))}
        if (final := final_obs_in(info)) is not None:
            used["final_obs"] = final if is_listed(final) else self._used_parts(final)
        if (final := info.get(FINAL_INFO)) is not None:
            used[FINAL_INFO] = final if is_listed(final) else _entries(final, self._info_keys)
        return used


def _entries(info: Any, keys: Iterable[str]) -> dict[str, Any]:
    entries = {}
    for key in keys:
        entries[key], entries[f"_{key}"] = info_entry(info, key)
    return entries
