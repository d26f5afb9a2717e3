"""The formats that steps may come in, and how a path's format is recognised."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from collectors.support.tree import dotted, leaves
from offpolicy.datasets.arrays import Group, holds_arrays, open_arrays
from offpolicy.datasets.interface import Needs, Origin, Reading, SourceError
from offpolicy.datasets.recording import Place, Recording, RecordingReader
from offpolicy.datasets.saved import saved_recording
from offpolicy.extras import require_extra
from offpolicy.replay.files import SavedBuffer, is_saved_buffer

MINARI = "minari:"
ROBOSUITE = 1  # robomimic's number for that kind of env


@dataclass
class Source:
    """It is read twice: to check it, and then to store it. What it knows is set by the first."""

    recordings: Callable[[], Iterator[Recording]] = field(init=False)
    is_saved_buffer: bool = False  # it has exact flags and scaled actions, and may have loose rows
    origin: Origin | None = None
    in_env_units: bool = False  # known to be; other sources are only taken to be
    never_terminates: bool = False  # the env that it was recorded in
    notes: dict[str, None] = field(default_factory=dict)  # for the user, each once


@contextmanager
def open_source(name: str, needs: Needs, reading: Reading) -> Iterator[Source]:
    source, path = Source(), Path(name)
    if name.startswith(MINARI) or _minari_data(path):
        source.recordings = _minari(source, name, needs, reading)
    elif (path / "meta" / "info.json").is_file():
        require_extra("lerobot")
        from offpolicy.datasets.lerobot.reader import LeRobotReader

        reader = LeRobotReader(path, needs, reading, source.notes.setdefault)
        source.recordings = reader.recordings
    elif path.is_dir():
        source.recordings = partial(_folder, source, path, needs, reading)
    elif is_saved_buffer(path):
        with SavedBuffer(path) as saved:
            origin = saved.origin and Origin(**saved.origin)
            source, recording = Source(True, origin or None), saved_recording(saved, needs)
            source.recordings = lambda: iter([recording])
            yield source
        return
    else:
        source.recordings = partial(_file, source, path, needs, reading, "")
    yield source


def files_of(name: str) -> list[Path]:
    """Those that a source consists of, as far as they are still there."""
    path = Path(name)
    if name.startswith(MINARI):
        try:
            from minari.storage import get_dataset_path
        except ImportError:
            return []
        path = get_dataset_path(name.removeprefix(MINARI))
    inside = (one for one in path.rglob("*") if one.is_file() and not one.name.startswith("."))
    return [path] if path.is_file() else sorted(inside, key=lambda one: _in_order(str(one)))


def _folder(source: Source, folder: Path, needs: Needs, reading: Reading) -> Iterator[Recording]:
    files = {path: holds_arrays(path) for path in files_of(str(folder))}
    if not any(files.values()):
        raise SourceError("it holds no .npz or HDF5 file, and is no dataset of Minari or LeRobot")
    others = []
    for path, is_read in files.items():
        name = path.relative_to(folder)
        if is_saved_buffer(path):
            raise SourceError(f"{name} is a saved buffer; list such files in the setting itself")
        if is_read or path.suffix == ".npz":  # one that is damaged must be named
            yield from _file(source, path, needs, reading, f", {name}")
        else:
            others.append(str(name))
    if others:
        source.notes[f"{len(others):,} of its files, such as {others[0]}, are not read"] = None


def _file(
    source: Source, path: Path, needs: Needs, reading: Reading, place: str
) -> Iterator[Recording]:
    """D4RL's arrays, or a group of arrays for each episode."""
    try:
        with open_arrays(path) as root:
            holder = root["data"] if isinstance(root.get("data"), Mapping) else root
            if "actions" in root or not (names := _episode_names(holder)):
                yield RecordingReader(root, needs, reading, Place(place)).read()
                return
            source.never_terminates = _env_type(holder) == ROBOSUITE
            if held_out := _validation_split(root) & set(names):
                source.notes[f"its {len(held_out):,} episodes in mask/valid are left out"] = None
            for name in (name for name in names if name not in held_out):
                episode = Place(f"{place}, episode {name}", is_episode=True)
                yield RecordingReader(holder[name], needs, reading, episode).read()
    except SourceError as error:
        raise SourceError(str(error), error.place or place) from error


def _episode_names(holder: Group) -> list[str]:
    """A numbered group is an episode even without actions, so that their lack is named."""
    groups = {name: holder.get(name) for name in holder}
    names = [
        name
        for name, group in groups.items()
        if isinstance(group, Mapping) and ("actions" in group or name[-1:].isdigit())
    ]
    return sorted(names, key=_in_order)


def _in_order(name: str) -> list[Any]:
    """demo_9 comes before demo_10."""
    return [int(x) if odd % 2 else x for odd, x in enumerate(re.split("([0-9]+)", name))]


def _env_type(holder: Any) -> Any:
    try:
        return json.loads(holder.attrs["env_args"])["type"]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _validation_split(root: Group) -> set[str]:
    mask = root.get("mask")
    names = mask["valid"][:] if isinstance(mask, Mapping) and "valid" in mask else ()
    return {name.decode() if isinstance(name, bytes) else str(name) for name in names}


def _minari_data(folder: Path) -> Path | None:
    """Other tools write a metadata.json too."""
    for data in (folder / "data", folder) if folder.is_dir() else ():
        if (file := data / "metadata.json").is_file() and b"minari_version" in file.read_bytes():
            return data
    return None


def _minari(
    source: Source, name: str, needs: Needs, reading: Reading
) -> Callable[[], Iterator[Recording]]:
    require_extra("minari")
    import minari

    if name.startswith(MINARI):
        dataset = minari.load_dataset(name.removeprefix(MINARI), download=False)
    else:
        dataset = minari.MinariDataset(_minari_data(Path(name)))
    bounds = [np.ravel(getattr(dataset.action_space, end, ())) for end in ("low", "high")]
    is_same_box = [tuple(one.tolist()) for one in bounds] == [needs.spaces.low, needs.spaces.high]
    source.in_env_units = is_same_box or not hasattr(dataset.action_space, "low")

    def recordings() -> Iterator[Recording]:
        """The library reads an episode at a time."""
        for episode in dataset.iterate_episodes():
            names = ("rewards", "terminations", "truncations")
            arrays = {one: getattr(episode, one) for one in names}
            arrays |= {dotted("actions", *path): x for path, x in leaves(episode.actions)}
            place, count = Place(f", episode {episode.id}", is_episode=True), len(episode.rewards)
            for path, seen in leaves(episode.observations):
                if len(seen) != count + 1:
                    cause = f"it has {len(seen)} observations, and needs {count + 1}"
                    raise SourceError(f"{cause}. Correct or remove it", place.name)
                arrays[dotted("observations", *path)] = np.asarray(seen)
            recording = RecordingReader(arrays, needs, reading, place).read()
            for step in np.flatnonzero((recording.flagged | recording.timed_out)[:-1])[:1]:
                cause = f"it ends at step {step}, but has {count} steps"
                raise SourceError(f"{cause}. Correct or remove it", place.name)
            yield recording

    return recordings
