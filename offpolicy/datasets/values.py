"""Checks a piece's values against the env's spaces, and gives them the form that is stored."""

from collections.abc import Mapping

import numpy as np

from collectors.envs.spaces import Spaces
from collectors.support.tree import ArraySpec, spec
from offpolicy.datasets.interface import ActionUnits, Needs, Piece, SourceError

BOUNDS_SLACK = 1e-4  # of an action's range, for rounding
NARROW_SHARE = 2 / 3
OTHER_UNITS: dict[ActionUnits, ActionUnits] = {"env": "unit", "unit": "env"}


class ActionReader:
    """It remembers the range of all actions so far, which tells whether the units are plausible.

    `setting` is the key that chooses the units, if the user can.
    """

    def __init__(self, spaces: Spaces, units: ActionUnits, setting: str | None) -> None:
        self._spaces, self._units, self._setting = spaces, units, setting
        self._seen = np.zeros((0, len(spaces.low)))

    def read(self, piece: Piece, actions: np.ndarray) -> np.ndarray:
        flat = actions.reshape(len(actions), -1)
        both = np.concatenate([self._seen, flat])
        self._seen = np.array([both.min(0), both.max(0)])
        for row in np.flatnonzero(~self._fit(flat, self._units))[:1]:
            low, high = self._bounds(self._units)
            remedy = self._other_units() if self._fits_other_units() else "Clip or remove it"
            raise SourceError(
                f"its actions are outside {low.tolist()} to {high.tolist()}: that of step "
                f"{piece.steps[row]} is {flat[row].tolist()}. {remedy}",
                piece.episodes[row],
            )
        if self._units == "env":
            return self._spaces.from_env_units(actions)
        return actions if self._spaces.discrete else actions.clip(-1.0, 1.0)

    def doubt(self) -> str | None:
        """Whether they all lie in the range of the other units, and that is much narrower."""
        chosen, other = (
            np.ptp(self._bounds(units), axis=0) for units in (self._units, OTHER_UNITS[self._units])
        )
        is_narrower = (other < NARROW_SHARE * chosen).any()
        return self._other_units() if is_narrower and self._fits_other_units() else None

    def _fits_other_units(self) -> bool:
        return bool(self._fit(self._seen, OTHER_UNITS[self._units]).all())

    def _other_units(self) -> str:
        if self._units == "env":
            cause = "The actions look already scaled to [-1, 1], but are read in the env's units"
        else:
            cause = "The actions look as if in the env's units, but are read as scaled to [-1, 1]"
        remedy = f"set {self._setting}={OTHER_UNITS[self._units]}" if self._setting else "rescale"
        return f"{cause}. If that is so, {remedy}"

    def _bounds(self, units: ActionUnits) -> np.ndarray:
        spaces = self._spaces
        if units == "env":
            return np.array([spaces.low, spaces.high])
        if spaces.discrete:
            return np.array([[0], [spaces.action_dim - 1]])
        return np.outer([-1, 1], np.ones(spaces.action_dim))

    def _fit(self, actions: np.ndarray, units: ActionUnits) -> np.ndarray:
        low, high = self._bounds(units)
        slack = 0 if self._spaces.discrete else BOUNDS_SLACK * (high - low + abs(high) + abs(low))
        return ((low - slack <= actions) & (actions <= high + slack)).all(1)


def as_stored(piece: Piece, needs: Needs, names: Mapping[str, str], actions: ActionReader) -> Piece:
    columns = dict(piece.columns)

    def read(field: str, wanted: ArraySpec) -> np.ndarray:
        return _converted(piece, names.get(field, field), columns[field], wanted)

    for field, part in needs.parts.items():
        for name in (field, f"next_{field}"):
            columns[name] = read(name, spec(part.shape, part.dtype))
            if part.kind == "category":
                first, count = np.array(part.categories).T
                values = columns[name].reshape(len(piece.steps), -1)
                unknown = (values < first) | (values >= first + count)
                _refuse(piece, unknown, values, f"{names.get(name, name)} is outside its space")
    columns["rewards"] = read("rewards", spec(()))
    stored = needs.spaces.stored_action
    exact = spec(stored.shape, np.int64 if needs.spaces.discrete else float)
    if columns["actions"].shape[1:] == needs.spaces.action_shape:
        columns["actions"] = columns["actions"].reshape(len(piece.steps), *stored.shape)
    columns["actions"] = actions.read(piece, read("actions", exact))
    return piece._replace(columns=columns)


def _converted(piece: Piece, name: str, values: np.ndarray, wanted: ArraySpec) -> np.ndarray:
    """Dimensions of size 1 do not matter and floats may round; nothing else changes."""
    found, needed = (
        [size for size in one if size != 1] for one in (values.shape[1:], wanted.shape)
    )
    if found != needed:
        raise SourceError(
            f"{name} has the shape {values.shape[1:]} for each step, but the env needs "
            f"{wanted.shape}. Record it with the env and wrappers that the run has",
            piece.episodes[0],
        )
    values = values.reshape(len(values), *wanted.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(wanted.dtype, copy=False)
    if wanted.dtype.kind == "f":
        _refuse(piece, ~np.isfinite(converted), values, f"{name} is not finite as float32")
    elif converted is not values:
        _refuse(piece, converted != values, values, f"{name} does not fit the env's {wanted.dtype}")
    return converted


def _refuse(piece: Piece, faulty: np.ndarray, values: np.ndarray, cause: str) -> None:
    if faulty.any():
        place = np.unravel_index(faulty.argmax(), faulty.shape)
        raise SourceError(
            f"{cause}: step {piece.steps[place[0]]} has {values[place]}. Correct or remove it",
            piece.episodes[place[0]],
        )
