"""The formats that steps may come in, and how a path's format is recognised."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.describe import describe
from collectors.support.tree import dotted, leaves
from offpolicy.datasets.arrays import Array, hdf5_arrays, hdf5_file, npz_arrays
from offpolicy.datasets.interface import ActionUnits, Needs, Piece, Source, SourceError
from offpolicy.datasets.recording import Groups, Recording
from offpolicy.extras import require_extra
from offpolicy.replay.files import SavedBuffer
from offpolicy.replay.layout import CLOSED, EPISODE, STEP
from offpolicy.shared.segment import is_segment_file

MINARI = "minari:"
HDF5_MAGIC, ZIP_MAGIC = b"\x89HDF", b"PK"
D4RL, ROBOMIMIC = Groups("observations", "next_observations"), Groups("obs", "next_obs")


@contextmanager
def open_source(name: str, needs: Needs) -> Iterator[Source]:
    if name.startswith(MINARI) or (path := Path(name)).is_dir():
        yield MinariSource(name, needs)
        return
    with path.open("rb") as file:
        magic = file.read(len(HDF5_MAGIC))
    if magic == HDF5_MAGIC:
        with hdf5_file(path) as file:
            is_robomimic = "actions" not in file and hasattr(file.get("data"), "items")
            yield (
                RobomimicSource(file["data"], needs)
                if is_robomimic
                else PlainSource(hdf5_arrays(file), needs)
            )
        return
    members = _members(path) if magic.startswith(ZIP_MAGIC) else set()
    if {"meta.npy", "rows.npy"} <= members or is_segment_file(path):
        with SavedBuffer(path) as saved:
            yield SavedSource(saved, needs)
    elif any(member.endswith(".npy") for member in members):
        with npz_arrays(path) as arrays:
            yield PlainSource(arrays, needs)
    else:
        raise SourceError(
            "it is neither an .npz nor an HDF5 file. A pickle is never loaded, since it can run "
            "code; save its arrays with numpy.savez, under the names in docs/demonstrations.md"
        )


def _members(path: Path) -> set[str]:
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist())


class _FromArrays:
    action_units: ActionUnits = "env"
    is_saved_buffer = False
    has_next_observations = True
    names: Mapping[str, str]


class PlainSource(_FromArrays):
    """D4RL's arrays."""

    def __init__(self, arrays: Mapping[str, Array], needs: Needs) -> None:
        self._recording, self.names = Recording(arrays, D4RL, needs), D4RL.names(needs)
        self.has_next_observations = self._recording.has_next
        self._flags = [self._recording.flags(name) for name in ("terminals", "timeouts")]
        if self._recording.count and not np.any(self._flags):
            raise SourceError(
                "it has no end, since terminals and timeouts are 0 in every row. Set one of them "
                "in each episode's last step",
                episode=0,
            )

    def pieces(self) -> Iterator[Piece]:
        return self._recording.pieces(*self._flags)


class RobomimicSource(_FromArrays):
    """Each demo is an episode. Its `dones` mark every step of success, so only the last counts."""

    def __init__(self, demos: Any, needs: Needs) -> None:
        self._demos, self._needs, self.names = demos, needs, ROBOMIMIC.names(needs)
        found = (re.fullmatch(r"demo_([0-9]+)", name) for name in demos)
        self._numbered = sorted((int(match[1]), match[0]) for match in found if match)

    def pieces(self) -> Iterator[Piece]:
        for number, name in self._numbered:
            recording = Recording(hdf5_arrays(self._demos[name]), ROBOMIMIC, self._needs, number)
            last = np.arange(recording.count) == recording.count - 1
            yield from recording.pieces(last & recording.flags("dones"), last)


class MinariSource(_FromArrays):
    """The library reads an episode at a time."""

    def __init__(self, name: str, needs: Needs) -> None:
        require_extra("minari")
        import minari

        if name.startswith(MINARI):
            self._dataset = minari.load_dataset(name.removeprefix(MINARI), download=False)
        else:
            inner = Path(name) / "data"
            self._dataset = minari.MinariDataset(inner if inner.is_dir() else Path(name))
        self._needs, self.names = needs, dict.fromkeys(D4RL.names(needs), "observations")
        spaces = self._dataset.observation_space, self._dataset.action_space
        if (theirs := describe(*spaces, needs.options)) != needs.spaces:
            raise SourceError(f"the spaces differ: it has {theirs}, but the env has {needs.spaces}")

    def pieces(self) -> Iterator[Piece]:
        for episode in self._dataset.iterate_episodes():
            names = ("actions", "rewards", "terminations", "truncations")
            arrays, count = {name: getattr(episode, name) for name in names}, len(episode.actions)
            for path, seen in leaves(episode.observations):
                if len(seen) != count + 1:
                    cause = f"it has {len(seen)} observations, and needs {count + 1}"
                    raise SourceError(f"{cause}. Correct or remove it", episode.id)
                arrays[dotted(D4RL.obs, *path)] = np.asarray(seen[:-1])
                arrays[dotted(D4RL.next_obs, *path)] = np.asarray(seen[1:])
            recording = Recording(arrays, D4RL, self._needs, episode.id)
            terminated, timed_out = map(recording.flags, names[2:])
            for step in np.flatnonzero((terminated | timed_out)[:-1])[:1]:
                cause = f"it ends at step {step}, but has {count} steps"
                raise SourceError(f"{cause}. Correct or remove it", episode.id)
            yield from recording.pieces(terminated, timed_out)


class SavedSource:
    action_units: ActionUnits = "unit"
    is_saved_buffer = has_next_observations = True

    def __init__(self, saved: SavedBuffer, needs: Needs) -> None:
        self._saved, self._needs = saved, needs
        self.names: Mapping[str, str] = {}
        ours = {field: part.shape for field, part in needs.parts.items()}
        ours["actions"] = needs.spaces.stored_action.shape
        fields = saved.layout.added.fields_of("obs", "critic", "actions")
        theirs = {field.name: field.spec.shape for field in fields}
        if any(theirs.get(name) != shape for name, shape in ours.items()):
            raise SourceError(f"the spaces differ: it holds {theirs}, but the env needs {ours}")

    def pieces(self) -> Iterator[Piece]:
        fields = [*D4RL.names(self._needs), "actions", "rewards", "dones", "truncated"]
        for records in self._saved.steps(self._needs.piece_rows):
            columns = {field: records[field] for field in fields}
            yield Piece(columns, records[EPISODE], records[STEP], records[CLOSED])
