"""One source of steps: all of it is checked and counted first, and then it is added to a buffer."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from offpolicy.console import warn
from offpolicy.datasets.episodes import EpisodeSurvey, WholeEpisodes
from offpolicy.datasets.formats import open_source
from offpolicy.datasets.interface import ActionUnits, Needs, Piece, Source, SourceError
from offpolicy.datasets.values import ActionReader, as_stored
from offpolicy.errors import ConfigError
from offpolicy.replay.buffer import ReplayBuffer, ring_of

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError)


class Dataset:
    """`key` is the setting that names it, and `units_key` any that can choose its `units`."""

    def __init__(
        self,
        name: str,
        needs: Needs,
        key: str,
        units: ActionUnits | None = None,
        units_key: str | None = None,
    ) -> None:
        self._name, self._needs, self._key = name, needs, key
        with self._opened() as source:
            self._actions = ActionReader(needs.spaces, units or source.action_units, units_key)
            survey, whole = EpisodeSurvey(source, needs), WholeEpisodes(needs)
            for piece in self._pieces(source, whole):
                survey.add(piece)
            for doubt in survey.doubts():
                warn(self._located(doubt))
            if whole.left_out:
                warn(f"{key} leaves out {whole.left_out:,} rows whose episodes lost their start")
            if survey.rows and (message := self._actions.doubt()):
                warn(self._located(SourceError(message)))
        self.rows = self.capacity = survey.rows
        if history := needs.spaces.history:
            # An episode that waits for many others has its window stored again, twice at most.
            self.capacity += survey.episodes * (1 + 2 * history * source.is_saved_buffer)

    def add_to(self, buffer: ReplayBuffer) -> None:
        layout = ring_of(buffer).layout.added
        size = max(buffer.capacity // ((self._needs.spaces.history or 0) + 1), 1)
        groups = tuple(set(layout.transition_groups) - set(layout.extra_groups))
        with self._opened() as source:
            for whole in self._pieces(source, WholeEpisodes(self._needs)):
                for first in range(0, len(whole.steps), size):
                    piece = whole.select(slice(first, first + size))
                    unset = {name: np.zeros(len(piece.steps)) for name in layout.extra_groups}
                    rows = layout.nest(piece.columns, groups)
                    buffer.add(**rows, env_ids=piece.episodes, fields=unset)
                    buffer.end_episodes(piece.episodes[piece.closed])
        buffer.end_episodes()

    def _pieces(self, source: Source, whole: WholeEpisodes) -> Iterator[Piece]:
        for piece in map(whole.keep, source.pieces()):
            if len(piece.steps):
                yield as_stored(piece, self._needs, source.names, self._actions)

    @contextmanager
    def _opened(self) -> Iterator[Source]:
        try:
            with open_source(self._name, self._needs) as source:
                yield source
        except ConfigError as error:
            raise ConfigError(f"{self._key}: {self._name}: {error}") from error
        except SourceError as error:
            raise ConfigError(self._located(error)) from error
        except DAMAGE as error:
            cause = f"it is truncated or corrupt ({error}); restore it from a copy"
            raise ConfigError(self._located(SourceError(cause))) from error
        except (OSError, ValueError) as error:
            place = "" if self._name in str(error) else f"{self._name} cannot be read: "
            raise ConfigError(f"{self._key}: {place}{error}") from error

    def _located(self, error: SourceError) -> str:
        episode = "" if error.episode is None else f", episode {error.episode}"
        return f"{self._key}: {self._name}{episode}: {error}"
