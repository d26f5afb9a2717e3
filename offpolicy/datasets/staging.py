"""Takes recorded steps through a run's stages, an episode at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from collectors.stages.stage import Demonstration, with_inner_spaces
from offpolicy.datasets.interface import Needs

Columns: TypeAlias = dict[str, np.ndarray]  # by the name of their field in a row


class Rows(NamedTuple):
    columns: Columns
    episodes: np.ndarray  # each row's
    closed: np.ndarray  # where it is its episode's last


def through_stages(pieces: Iterable[Rows], needs: Needs, size: int) -> Iterator[Rows]:
    """What it gives has at most `size` rows in a piece."""
    own = needs.before_stages
    episodes: Iterable[Demonstration] = (_as_episode(x, own) for x in _by_episode(pieces))
    for stage, inner in with_inner_spaces(needs.stages, own.spaces):
        episodes = stage.convert(episodes, inner)
    for number, episode in enumerate(episodes):
        is_last = np.arange(count := len(episode.rewards)) == count - 1
        columns = _as_columns(episode, is_last, needs)
        for rows in (slice(first, first + size) for first in range(0, count, size)):
            piece = {name: values[rows] for name, values in columns.items()}
            yield Rows(piece, np.full(len(is_last[rows]), number), is_last[rows])


def _by_episode(pieces: Iterable[Rows]) -> Iterator[Columns]:
    held: list[Columns] = []
    for columns, _, closed in pieces:
        for rows in np.split(np.arange(len(closed)), np.flatnonzero(closed[:-1]) + 1):
            held.append({name: values[rows] for name, values in columns.items()})
            if closed[rows[-1]]:
                yield {name: np.concatenate([one[name] for one in held]) for name in columns}
                held = []


def _as_episode(columns: Columns, needs: Needs) -> Demonstration:
    arrays = {
        part.name: [*columns[field], columns[f"next_{field}"][-1]]
        for field, part in needs.parts.items()
    }
    steps = (
        dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)
    )
    observations, truncated = [obs.get("", obs) for obs in steps], bool(columns["truncated"][-1])
    terminated = bool(columns["dones"][-1]) and not truncated
    return Demonstration(
        observations, columns["actions"], columns["rewards"], terminated, truncated
    )


def _as_columns(episode: Demonstration, is_last: np.ndarray, needs: Needs) -> Columns:
    columns = {"actions": episode.actions, "rewards": episode.rewards}
    columns["truncated"] = is_last & episode.truncated
    columns["dones"] = is_last & (episode.terminated or episode.truncated)
    for field, part in needs.parts.items():
        values = np.array([obs[part.name] if part.name else obs for obs in episode.observations])
        columns |= {field: values[:-1], f"next_{field}": values[1:]}
    return columns
