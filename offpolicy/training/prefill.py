"""Starts a replay from a saved buffer or a local Minari dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.describe import SpaceOptions, describe
from collectors.envs.spaces import Spaces, select
from collectors.support.tree import leaves, map_leaves
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra
from offpolicy.replay.buffer import ReplayBuffer
from offpolicy.replay.files import SavedBuffer
from offpolicy.replay.layout import CLOSED, EPISODE, STEP, Layout

MINARI = "minari:"
BOUNDS_SLACK = 1e-4  # of an action's range, for rounding
GROUPS = ("obs", "critic", "actions")


def prefill(
    buffer: ReplayBuffer, layout: Layout, source: str, spaces: Spaces, options: SpaceOptions
) -> None:
    try:
        if source.startswith(MINARI) or Path(source).is_dir():
            count = _from_minari(buffer, source, spaces, options)
        else:
            count = _from_file(buffer, layout.added, source, spaces)
    except (OSError, ValueError) as error:
        raise ConfigError(f"replay.prefill: {error}") from error
    buffer.end_episodes()
    if count > buffer.capacity:
        warn(f"replay.prefill has {count:,} rows; the last {buffer.capacity:,} fit replay.capacity")


def _from_file(buffer: ReplayBuffer, layout: Layout, path: str, spaces: Spaces) -> int:
    with SavedBuffer(path) as saved:
        theirs, ours = (
            {field.name: field.spec.shape for field in one.fields_of(*GROUPS)}
            for one in (saved.layout.added, layout)
        )
        if any(theirs.get(name) != shape for name, shape in ours.items()):
            raise ValueError(f"the spaces differ: {path} holds {theirs}, but the env needs {ours}")
        low, high = (0, spaces.action_dim - 1) if spaces.discrete else (-1, 1)
        whole, count = _WholeEpisodes(path, spaces), 0
        for records in map(whole.keep, saved.steps(_max_rows(buffer, spaces))):
            count += len(records)
            for name, problem, faulty in _faults(records, layout, low, high):
                for episode in records[EPISODE][faulty.reshape(len(records), -1).any(1)][:1]:
                    raise ValueError(f"{path}, episode {episode}: its {name} {problem}")
            columns = {field.name: records[field.name] for field in layout.transition_fields}
            buffer.add(**layout.nest(columns, layout.transition_groups), env_ids=records[EPISODE])
            buffer.end_episodes(records[EPISODE][records[CLOSED]])
        whole.report()
        return count


class _WholeEpisodes:
    """A history needs each episode from its start. Without one, all rows are kept."""

    def __init__(self, path: str, spaces: Spaces) -> None:
        self._path, self._needed = path, (spaces.history or 1) > 1 or spaces.history_actions
        self._begun: set[int] = set()
        self._left_out, self._has_sequence = 0, False

    def keep(self, records: np.ndarray) -> np.ndarray:
        if not self._needed:
            return records
        self._begun.update(records[EPISODE][records[STEP] == 0].tolist())
        kept = records[[episode in self._begun for episode in records[EPISODE].tolist()]]
        self._left_out += len(records) - len(kept)
        self._has_sequence |= bool((kept[STEP] > 0).any() or not kept[CLOSED].all())
        return kept

    def report(self) -> None:
        if self._needed and not self._has_sequence:
            raise ValueError(
                f"env.history needs episodes from their start, and {self._path} holds none. "
                "Record it with env_ids, and with room for whole episodes"
            )
        if self._left_out:
            warn(
                f"replay.prefill leaves out {self._left_out:,} rows whose episodes lost their start"
            )


def _max_rows(buffer: ReplayBuffer, spaces: Spaces) -> int:
    """In one call of `add`."""
    return buffer.capacity // ((spaces.history or 0) + 1)


def _faults(
    records: np.ndarray, layout: Layout, low: int, high: int
) -> Iterator[tuple[str, str, np.ndarray]]:
    """A field, what can be wrong with it, and where that is so."""
    actions = records["actions"]
    yield (
        "actions",
        f"are outside [{low}, {high}], the stored range",
        (actions < low) | (actions > high),
    )
    for field in layout.transition_fields:
        if field.spec.dtype == np.float32:  # the file's may be wider
            beyond = ~(abs(records[field.name]) <= np.finfo(np.float32).max)
            yield field.name, "is not finite as float32", beyond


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
        try:
            rows = _episode_rows(episode, spaces)
            size = _max_rows(buffer, spaces)
            for start in range(0, len(episode), size):
                piece = slice(start, start + size)
                buffer.add(**map_leaves(lambda column, piece=piece: column[piece], rows))
        except ValueError as error:
            raise ValueError(
                f"{source}, episode {episode.id}: {error}. Correct or remove it"
            ) from error
        buffer.end_episodes()
    return int(dataset.total_steps)


def _episode_rows(episode: Any, spaces: Spaces) -> dict[str, Any]:
    terminated, truncated = episode.terminations.astype(bool), episode.truncations.astype(bool)
    low, high = np.array(spaces.low), np.array(spaces.high)
    actions, slack = episode.actions.reshape(len(episode.actions), -1), BOUNDS_SLACK * (high - low)
    for step in np.flatnonzero(~((low - slack <= actions) & (actions <= high + slack)).all(1))[:1]:
        raise ValueError(f"the action of step {step} is {actions[step]}, outside the action bounds")
    for step in np.flatnonzero((terminated | truncated)[:-1])[:1]:
        raise ValueError(f"it ends at step {step}, but has {len(terminated)} steps")
    rows = {"actions": spaces.from_env_units(episode.actions), "rewards": episode.rewards}
    rows |= {"dones": terminated | truncated, "truncated": truncated & ~terminated}
    rows["env_ids"] = np.zeros(len(episode), np.int64)
    for name, parts in (("obs", spaces.actor), ("critic", spaces.critic)):
        if parts:  # an episode holds one more observation than actions
            seen = select(parts, episode.observations)
            if (found := {len(column) for _, column in leaves(seen)}) != {len(actions) + 1}:
                raise ValueError(f"it has {min(found)} observations, and needs {len(actions) + 1}")
            rows[name] = map_leaves(lambda column: column[:-1], seen)
            rows[f"next_{name}"] = map_leaves(lambda column: column[1:], seen)
    return rows
