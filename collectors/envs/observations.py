"""Copies the parts that a run reads out of a batch of observations, and checks their values.

The copies are *views*: the actor's under "obs", and perhaps the critics' under "critic".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from collectors.envs.checks import FormError, read_part
from collectors.envs.infos import is_listed
from collectors.envs.spaces import Part, Spaces
from collectors.errors import BadOutputError
from collectors.support.tree import dotted, leaves, map_leaves

Views: TypeAlias = dict[str, Any]

CORRECT = "correct the env"
CLIP_DEPTH = (
    "clip the picture to the camera's range, in the env or in one of env.wrappers, as with "
    "np.nan_to_num(depth, nan=far, posinf=far, neginf=0)"
)


class ObservationReader:
    def __init__(self, spaces: Spaces, count: int, flat: bool) -> None:
        """`flat` is for envs that give their parts by name, as a `CheckedEnv` does."""
        sides = {"obs": spaces.actor, "critic": spaces.critic}
        self._sides = {
            name: tuple(map(_flat, parts)) if flat else parts
            for name, parts in sides.items()
            if parts
        }
        self._spaces, self._count = spaces, count

    def read(self, obs: Any) -> Views:
        return self._read(obs, (self._count,))

    def read_final(self, final: Any, envs: np.ndarray) -> Views:
        """The envs' rows, from a batch or from a list with an observation for each env."""
        try:
            if not is_listed(final):
                return self._read(final, (self._count,), envs)
            return map_leaves(_stacked, *(self._read(final[env], ()) for env in envs))
        except (FormError, IndexError) as error:
            raise FormError(
                f"in the final observations, which need an entry for every env, {error}"
            ) from None

    def require_valid(self, views: Views, step: int, envs: np.ndarray | None = None) -> None:
        """`envs` says whose rows these are, if not everyone's."""
        for part, values in parts_of(self._spaces, views):
            if part.dtype == "float32":
                remedy = CLIP_DEPTH if part.kind == "image" else CORRECT
                require_finite(dotted("observation", part.name), values, step, envs, remedy)
            elif part.categories:
                _require_categories(part, values.reshape(len(values), -1), step, envs)

    def not_finite(self, views: Views) -> np.ndarray:
        """Which rows hold such a value."""
        faults = [
            ~np.isfinite(values).reshape(len(values), -1).all(1)
            for _, values in parts_of(self._spaces, views)
        ]
        return np.logical_or.reduce(faults)

    def _read(self, obs: Any, batch_shape: tuple[int, ...], rows: Any = None) -> Views:
        views = {}
        for side, parts in self._sides.items():
            arrays = {part.name: read_part(obs, part, batch_shape, rows) for part in parts}
            views[side] = arrays.get("", arrays)
        return views


def parts_of(spaces: Spaces, views: Views) -> Iterator[tuple[Part, np.ndarray]]:
    for side, parts in (("obs", spaces.actor), ("critic", spaces.critic)):
        for part in parts:
            yield part, views[side][part.name] if part.path else views[side]


def rows_of(views: Views, envs: np.ndarray) -> Views:
    return map_leaves(lambda values: values[envs], views)


def with_rows(views: Views, envs: np.ndarray, rows: Views) -> Views:
    """A copy, since the views may be part of a transition already."""
    views = map_leaves(np.copy, views)
    for (_, values), (_, new) in zip(leaves(views), leaves(rows), strict=True):
        values[envs] = new
    return views


def require_finite(
    name: str, values: np.ndarray, step: int, envs: np.ndarray | None = None, remedy: str = CORRECT
) -> None:
    finite = np.isfinite(values)
    if np.count_nonzero(finite) < finite.size:
        position = tuple(np.argwhere(~finite)[0])
        raise BadOutputError(
            f"env {_env(position[0], envs)}, step {step}: the {name} is not finite as float32 "
            f"({values[position]}). The step was not stored; {remedy}"
        )


def _require_categories(part: Part, values: np.ndarray, step: int, envs: np.ndarray | None) -> None:
    first, count = np.array(part.categories).T
    for row, element in np.argwhere((values < first) | (values >= first + count))[:1]:
        low, name = first[element], dotted("observation", part.name)
        allowed = f"{low} to {low + count[element] - 1}"
        error = FormError(f"the {name} is {values[row, element]}, outside its space's {allowed}")
        raise error.at(f"env {_env(row, envs)}", step)


def _env(row: int, envs: np.ndarray | None) -> int:
    return row if envs is None else envs[row]


def _stacked(*rows: np.ndarray) -> np.ndarray:
    return np.array(rows)


def _flat(part: Part) -> Part:
    return replace(part, path=(part.name,) if part.path else ())
