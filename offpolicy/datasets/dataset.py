"""One source of steps: all of it is checked and planned first, and then it is added to a buffer."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np

from collectors.stages.repeat import summed
from offpolicy.console import warn
from offpolicy.datasets.actions import Actions
from offpolicy.datasets.formats import open_source
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.observations import Observations
from offpolicy.datasets.outline import survey
from offpolicy.datasets.recording import Recording
from offpolicy.datasets.staging import Rows, through_stages
from offpolicy.datasets.steps import Steps, plan_steps
from offpolicy.errors import ConfigError
from offpolicy.replay.buffer import ReplayBuffer, ring_of
from offpolicy.replay.files import SavedBuffer, is_saved_buffer
from offpolicy.replay.layout import Layout

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError)
MAX_NOTES = 10  # of one setting's sources, which may be a thousand files


class Dataset:
    """`key` is the setting that names it. `notes` say all that is changed or left out."""

    def __init__(self, name: str, key: str, needs: Needs, reading: Reading) -> None:
        self._name, self._key, self._stored = name, key, needs
        with self._explaining():
            self._needs = needs = needs if _has_been_staged(name, needs) else needs.before_stages
        with self._explaining(), open_source(name, needs, reading) as source:
            is_own = source.origin is not None and source.origin.env == needs.env
            self._observations = Observations(needs, trusted=is_own)
            self._actions = Actions(source, needs, reading)
            outline = survey(source, needs, self._observations, self._actions)
            notes = [*source.notes]
            self._steps = plan_steps(outline, source, needs, reading, notes.append)
            notes += [*self._actions.settle(), *self._observations.compare_pictures()]
        self._source, self._offsets = source, outline.offsets
        self.notes = [f"{key}: {name}: {note}" for note in dict.fromkeys(notes)]
        self.rows = len(self._steps.firsts)

    def capacity_in(self, layout: Layout) -> int:
        return self.rows + layout.extra_per_episode * int(self._steps.closed.sum())

    def add_to(self, buffer: ReplayBuffer) -> None:
        layout = ring_of(buffer).layout.added
        size = max(buffer.capacity // ring_of(buffer).layout.most_per_row, 1)
        size = min(size, self._needs.piece_rows)
        groups = tuple(set(layout.transition_groups) - set(layout.extra_groups))
        pieces: Iterable[Rows] = (
            Rows(self._columns(recording, offset, steps), steps.episodes, steps.closed)
            for recording, offset, steps in self._pieces(size)
        )
        if self._stored.stages and not self._needs.stages:
            pieces = through_stages(pieces, self._stored, size)
        self.rows = 0  # a stage may make fewer of them
        with self._explaining():
            for columns, episodes, closed in pieces:
                unset = {name: np.zeros(len(episodes)) for name in layout.extra_groups}
                buffer.add(**layout.nest(columns, groups), env_ids=episodes, fields=unset)
                buffer.end_episodes(episodes[closed])
                self.rows += len(episodes)

    def _pieces(self, size: int) -> Iterator[tuple[Recording, int, Steps]]:
        """The steps that begin in so many of a recording's rows, and that recording's offset."""
        spans = pairwise(self._offsets.tolist())
        for recording, (start, end) in zip(self._source.recordings(), spans, strict=True):
            if len(recording) != end - start:
                raise SourceError("it changed while it was read; wait until it is complete")
            cuts = self._steps.firsts.searchsorted([*range(start, end, size), end])
            for first, last in pairwise(np.unique(cuts)):
                yield recording, start, Steps(*(column[first:last] for column in self._steps))

    def _columns(self, recording: Recording, offset: int, steps: Steps) -> dict[str, np.ndarray]:
        first, end = steps.firsts[0] - offset, steps.lasts[-1] - offset + 1
        firsts, lasts = steps.firsts - steps.firsts[0], steps.lasts - steps.firsts[0]
        actions = self._actions.stored(self._actions.read(recording, first, end))
        if len(firsts) < len(actions):
            held, means = actions[firsts], summed(actions, firsts, lasts).T / (lasts - firsts + 1)
            actions = held if self._needs.spaces.choice_count else means.T
        columns = {"actions": actions, "rewards": steps.rewards, "truncated": steps.truncated}
        columns["dones"] = steps.terminated | steps.truncated
        for field in self._needs.parts:
            if recording.has_next:
                values = self._observations.read(recording, field, first, end)
                nexts = _rows(
                    self._observations.read(recording, f"next_{field}", first, end), lasts
                )
            else:
                values = self._observations.read(recording, field, first, end + steps.has_next[-1])
                nexts = _rows(values, lasts + steps.has_next)
            columns |= {field: _rows(values, firsts), f"next_{field}": nexts}
        return columns

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        named = f"{self._key}: {self._name}"
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{named}: {error}") from error
        except SourceError as error:
            raise ConfigError(f"{named}{error.place}: {error}") from error
        except RuntimeError as error:  # a stage's
            raise ConfigError(f"{named}: {error}") from error
        except DAMAGE as error:
            cause = f"it is truncated or corrupt ({error}); restore it from a copy"
            raise ConfigError(f"{named}: {cause}") from error
        except (OSError, ValueError) as error:
            place = "" if getattr(error, "filename", None) else f"{self._name} cannot be read: "
            raise ConfigError(f"{self._key}: {place}{error}") from error


def _has_been_staged(name: str, needs: Needs) -> bool:
    """A run's own rows hold features, corrections or chunks, if it had such stages."""
    if not (Path(name).is_file() and is_saved_buffer(Path(name))):
        return False
    with SavedBuffer(Path(name)) as saved:
        theirs = (saved.origin or {}).get("stages", {})
    if theirs and theirs != needs.marks:
        raise SourceError(
            f"its rows were made with {theirs}, and this run has {dict(needs.marks) or 'none'}. "
            "Use the same settings, or steps as the env itself gives them"
        )
    return bool(theirs)


def tell_of(datasets: list[Dataset]) -> None:
    notes = [note for dataset in datasets for note in dataset.notes]
    for note in notes[:MAX_NOTES]:
        warn(note)
    if len(notes) > MAX_NOTES:
        warn(f"and {len(notes) - MAX_NOTES:,} more; name the files' folder to have them summed up")


def _rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Without a copy, if they follow each other."""
    return values[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else values[rows]
