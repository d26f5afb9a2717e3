"""The first pass over a source. It checks each value, and keeps a few bytes for each row."""

from dataclasses import dataclass

import numpy as np

from offpolicy.datasets.actions import Actions
from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import Needs, SourceError
from offpolicy.datasets.observations import Observations, refuse
from offpolicy.datasets.recording import Place, Recording

ROW = np.dtype(
    [
        ("reward", np.float32),
        ("flagged", bool),  # as a termination
        ("timed_out", bool),
        ("closed", bool),  # the episode's last row
        ("lost_start", bool),
        ("has_final", bool),  # its next observation is known even if it is the episode's last
        ("follows", bool),  # its observation is the next observation of the row before
        ("jumps", bool),  # it is not. Neither is set without next observations
        ("moves", bool),  # its next observation differs from its own; known for closed rows
        ("holds", bool),  # its action is that of the row before
        ("blank", bool),  # all its values are zero
        ("has_time_outs", bool),
        ("flags_any_end", bool),
    ]
)


@dataclass
class Outline:
    rows: np.ndarray  # of all recordings, end to end
    offsets: np.ndarray  # where each recording begins, and where the last ends
    places: list[Place]
    names: dict[str, str]  # of the arrays, by field

    def locate(self, row: int) -> tuple[str, int]:
        number = int(self.offsets.searchsorted(row, "right")) - 1
        return self.places[number].locate(self.rows["closed"][self.offsets[number] : row])

    def fault(self, row: int, message: str) -> SourceError:
        return SourceError(message, self.locate(row)[0])


def survey(source: Source, needs: Needs, observations: Observations, actions: Actions) -> Outline:
    found, places, names = [np.zeros(0, ROW)], [], {}
    for recording in source.recordings():
        rows = _from_flags(recording)
        carried: dict[str, np.ndarray] = {}  # each column's last row in the piece before
        for first in range(0, len(rows), needs.piece_rows):
            piece = rows[first : first + needs.piece_rows]
            _survey_actions(recording, first, piece, carried, actions)
            for field in needs.parts:
                _survey_part(recording, field, first, piece, carried, observations)
        rows["follows"][1:] = recording.has_next & ~rows["jumps"][1:]
        found.append(rows)
        places.append(recording.place)
        names = recording.names
    return Outline(np.concatenate(found), np.cumsum(list(map(len, found))), places, names)


def _from_flags(recording: Recording) -> np.ndarray:
    rows = np.zeros(len(recording), ROW)
    with np.errstate(over="ignore"):
        rows["reward"] = recording.rewards
    faulty, cause = ~np.isfinite(rows["reward"]), "rewards is not finite as float32"
    refuse(recording, np.arange(len(rows)), faulty, recording.rewards, cause)
    for name in ("flagged", "timed_out", "closed", "has_final", "has_time_outs", "flags_any_end"):
        rows[name] = getattr(recording, name)
    if recording.lost_start is not None:
        rows["lost_start"] = recording.lost_start
    return rows


def _survey_actions(
    recording: Recording,
    first: int,
    piece: np.ndarray,
    carried: dict[str, np.ndarray],
    actions: Actions,
) -> None:
    values = actions.read(recording, first, first + len(piece))
    actions.note(recording, first, values)
    piece["holds"] = ~_differs_from_before(values, values, carried.get("actions"))
    piece["blank"] = (piece["reward"] == 0) & ~values.any(1)
    carried["actions"] = values[-1:]


def _survey_part(
    recording: Recording,
    field: str,
    first: int,
    piece: np.ndarray,
    carried: dict[str, np.ndarray],
    observations: Observations,
) -> None:
    end, following = first + len(piece), f"next_{field}"
    last = recording.columns[field].shape[0] if end == len(recording) else end
    values = observations.read(recording, field, first, last)
    observations.check(recording, field, np.arange(first, last).clip(max=end - 1), values)
    values = values[: len(piece)]
    starts = np.append(first == 0 or recording.closed[first - 1], piece["closed"][:-1])
    observations.note_starts(field, values, np.flatnonzero(starts))
    blank = np.flatnonzero(piece["blank"])
    piece["blank"][blank] = ~_any_by_row(values[blank])
    if not recording.has_next:
        return
    nexts = observations.read(recording, following, first, end)
    jumps = _differs_from_before(values, nexts, carried.get(following))
    piece["jumps"] |= jumps & (np.arange(first, end) > 0)
    carried[following] = nexts[-1:]
    # The other next observations have been checked, as those of the rows after them.
    unseen = np.flatnonzero(np.append(jumps[1:], True))
    observations.check(recording, following, first + unseen, nexts[unseen])
    closed = np.flatnonzero(piece["closed"])
    piece["moves"][closed] |= _any_by_row(nexts[closed] != values[closed])


def _differs_from_before(
    values: np.ndarray, others: np.ndarray, carried: np.ndarray | None
) -> np.ndarray:
    """Whether each of the values differs from `others` in the row before."""
    return np.append(
        carried is None or (values[:1] != carried).any(), _any_by_row(values[1:] != others[:-1])
    )


def _any_by_row(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.any(tuple(range(1, values.ndim))))
