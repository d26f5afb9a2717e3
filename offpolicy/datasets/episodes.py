"""Follows a source's episodes from piece to piece, and finds where their ends are missing."""

from collections.abc import Iterator

import numpy as np

from offpolicy.datasets.interface import Needs, Piece, Source, SourceError


class WholeEpisodes:
    """A history needs each episode from its start. Without one, all rows are kept."""

    def __init__(self, needs: Needs) -> None:
        self._needed = needs.has_windows
        self._begun: set[int] = set()
        self.left_out = 0

    def keep(self, piece: Piece) -> Piece:
        if not self._needed:
            return piece
        self._begun.update(piece.episodes[piece.steps == 0].tolist())
        kept = np.array([episode in self._begun for episode in piece.episodes.tolist()], bool)
        self.left_out += int(np.count_nonzero(~kept))
        return piece if kept.all() else piece.select(kept)


class EpisodeSurvey:
    """A saved buffer may hold loose rows, which do no harm unless a history is built from them."""

    def __init__(self, source: Source, needs: Needs) -> None:
        self._source, self._needs = source, needs
        self._open: dict[int, list[np.ndarray]] = {}  # each episode's last next observation
        self._break: SourceError | None = None
        self._longest = (0, 0)  # its length and its number
        self._only_loose_rows = True
        self.rows = self.episodes = 0

    def add(self, piece: Piece) -> None:
        order = piece.episodes.argsort(kind="stable")
        episodes, steps = piece.episodes[order], piece.steps[order]
        edges = np.append(True, np.append(episodes[1:] != episodes[:-1], True))
        firsts, lasts = np.flatnonzero(edges[:-1]), np.flatnonzero(edges[1:])
        over = (piece.closed | (piece.columns["dones"] != 0))[order]
        continued = [row for row in firsts if steps[row] and episodes[row] in self._open]
        follows = ~edges[:-1] & ~np.roll(over, 1)
        follows[continued] = True
        for number, field in enumerate(self._needs.parts):
            before = piece.columns[f"next_{field}"][np.roll(order, 1)]
            for row in continued:
                before[row] = self._open[episodes[row]][number]
            differs = (piece.columns[field][order] != before).reshape(len(order), -1).any(1)
            for row in np.flatnonzero(differs & follows)[:1]:
                self._note_break(field, episodes[row], steps[row])
        for row in continued:
            del self._open[episodes[row]]
        for row in lasts[~over[lasts]]:
            ends = (piece.columns[f"next_{field}"][order[row]] for field in self._needs.parts)
            self._open[episodes[row]] = [np.array(end) for end in ends]
        self.rows += len(order)
        self.episodes += len(order) - int(np.count_nonzero(follows))
        self._longest = max(self._longest, (int(steps.max()) + 1, int(episodes[steps.argmax()])))
        self._only_loose_rows &= not steps.any() and bool(piece.closed.all())

    def doubts(self) -> Iterator[SourceError]:
        """What is worth a warning. It raises what is worse."""
        needs, (length, number) = self._needs, self._longest
        users = ["algo.n_step"] * (needs.n_step > 1) + ["replay.hindsight"] * needs.hindsight
        if self._source.is_saved_buffer and self._only_loose_rows:
            remedy = "Record it with env_ids, and with room for whole episodes"
            if needs.has_windows:
                cause = "env.history needs episodes from their start, and it holds none"
                raise SourceError(f"{cause}. {remedy}")
            if users and self.rows:
                cause = f"each row is an episode of its own, so {' and '.join(users)} cannot work"
                yield SourceError(f"{cause}. {remedy}")
        if self._break and users:
            yield self._break
        if not self._source.has_next_observations and length > (needs.time_limit or length):
            yield SourceError(
                f"it has {length:,} steps, and the env's time limit is {needs.time_limit:,}. If it "
                "is several episodes, set terminals or timeouts at the end of each",
                number,
            )

    def _note_break(self, field: str, episode: int, step: int) -> None:
        names = self._source.names
        self._break = self._break or SourceError(
            f"{names.get(field, field)} of step {step} is not "
            f"{names.get(f'next_{field}', f'next_{field}')} of step {step - 1}, so an episode's "
            "end seems to be missing there. Mark the last step of each episode as a termination "
            "or a time-out",
            episode,
        )
        if self._needs.spaces.history or not self._source.is_saved_buffer:
            raise self._break
