"""Starts a replay from a saved buffer or a local Minari dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.spaces import Spaces, select
from collectors.support.tree import map_leaves
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra
from offpolicy.replay.buffer import ReplayBuffer
from offpolicy.replay.files import SavedBuffer
from offpolicy.replay.layout import CLOSED, EPISODE, Layout

MINARI = "minari:"
GROUPS = ("obs", "critic", "actions")


def prefill(
    buffer: ReplayBuffer, layout: Layout, source: str, spaces: Spaces, options: SpaceOptions
) -> None:
    try:
        if source.startswith(MINARI) or Path(source).is_dir():
            count = _from_minari(buffer, source, spaces, options)
        else:
            count = _from_file(buffer, layout, source, spaces)
    except (OSError, ValueError) as error:
        raise ConfigError(f"replay.prefill: {error}") from error
    buffer.end_episodes()
    if count > buffer.capacity:
        warn(f"replay.prefill has {count:,} rows; the last {buffer.capacity:,} fit replay.capacity")


def _from_file(buffer: ReplayBuffer, layout: Layout, path: str, spaces: Spaces) -> int:
    with SavedBuffer(path) as saved:
        theirs, ours = (
            {field.name: field.spec.shape for field in one.fields_of(*GROUPS)}
            for one in (saved.layout, layout)
        )
        if any(theirs.get(name) != shape for name, shape in ours.items()):
            raise ValueError(f"the spaces differ: {path} holds {theirs}, but the env needs {ours}")
        low, high = (0, spaces.action_dim - 1) if spaces.discrete else (-1, 1)
        for piece in saved.pieces(buffer.capacity):
            records = saved.layout.records(piece)
            if records["actions"].min() < low or records["actions"].max() > high:
                raise ValueError(f"{path} has actions outside [{low}, {high}], the stored range")
            columns = {field.name: records[field.name] for field in layout.transition_fields}
            buffer.add(**layout.nest(columns, layout.transition_groups), env_ids=records[EPISODE])
            buffer.end_episodes(records[EPISODE][records[CLOSED]])
        return saved.count


def _from_minari(buffer: ReplayBuffer, source: str, spaces: Spaces, options: SpaceOptions) -> int:
    require_extra("minari")
    import minari

    if source.startswith(MINARI):
        dataset = minari.load_dataset(source.removeprefix(MINARI), download=False)
    else:
        folder = Path(source) / "data" if (Path(source) / "data").is_dir() else Path(source)
        dataset = minari.MinariDataset(folder)
    theirs = describe(dataset.observation_space, dataset.action_space, options)
    if theirs != spaces:
        raise ValueError(f"the spaces differ: the dataset has {theirs}, but the env has {spaces}")
    for episode in dataset.iterate_episodes():
        rows = _episode_rows(episode, spaces)
        for start in range(0, len(episode), buffer.capacity):
            piece = slice(start, start + buffer.capacity)
            buffer.add(**map_leaves(lambda column, piece=piece: column[piece], rows))
        buffer.end_episodes()
    return int(dataset.total_steps)


def _episode_rows(episode: Any, spaces: Spaces) -> dict[str, Any]:
    terminated, truncated = episode.terminations.astype(bool), episode.truncations.astype(bool)
    rows = {"actions": spaces.from_env_units(episode.actions), "rewards": episode.rewards}
    rows |= {"dones": terminated | truncated, "truncated": truncated & ~terminated}
    rows["env_ids"] = np.zeros(len(episode), np.int64)
    for name, parts in (("obs", spaces.actor), ("critic", spaces.critic)):
        if parts:  # an episode holds one more observation than actions
            seen = select(parts, episode.observations)
            rows[name] = map_leaves(lambda column: column[:-1], seen)
            rows[f"next_{name}"] = map_leaves(lambda column: column[1:], seen)
    return rows
