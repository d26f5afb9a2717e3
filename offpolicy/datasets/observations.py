"""Holds recorded observations against the env's own, and gives them the form that is stored."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from collectors.envs.spaces import Part
from collectors.support.tree import ArraySpec, spec
from offpolicy.datasets.interface import Needs, SourceError
from offpolicy.datasets.recording import Recording

REMOVE = "Correct or remove it"
MAX_PICTURES = 16
SAME_SCENE, CLEARLY = 0.7, 0.2  # correlations between pictures
OTHER_UNITS = 5.0  # the ratio of two pictures' contrasts


class Observations:
    """`trusted` ones were made by this very env, which may leave its Box."""

    def __init__(self, needs: Needs, trusted: bool) -> None:
        self._needs, self._bounds = needs, {} if trusted else needs.sample.bounds
        self._first_pictures: dict[Part, list[np.ndarray]] = defaultdict(list)
        self._upside_down: set[Part] = set()

    def read(self, recording: Recording, field: str, first: int, end: int) -> np.ndarray:
        part = self._part(field)
        values = converted(recording, field, first, end, spec(part.shape, part.dtype))
        return np.flip(values, _height_axis(part)) if part in self._upside_down else values

    def check(self, recording: Recording, field: str, rows: np.ndarray, values: np.ndarray) -> None:
        """`values` are those that `read` gave for these rows."""
        part, name = self._part(field), recording.names[field]
        if not len(rows) or (part.kind == "image" and not part.standardized):
            return
        lowest, highest = values.min(), values.max()
        if not np.isfinite([lowest, highest]).all():
            remedy = "Clip it, here and in the env" if part.kind == "image" else REMOVE
            refuse(
                recording,
                rows,
                ~np.isfinite(values),
                values,
                f"{name} is not finite as float32",
                remedy,
            )
        if part.kind == "category":
            low, count = np.array(part.categories).T.reshape(2, *part.shape)
            unknown = (values < low) | (values >= low + count)
            refuse(recording, rows, unknown, values, f"{name} is outside its space")
        bounds = self._bounds.get(part.name)
        if bounds and (lowest < bounds.low.max() or highest > bounds.high.min()):
            cause = f"{name} is far outside the env's Box"
            remedy = "Convert it to the env's units or, if the env gives such values, widen its Box"
            refuse(recording, rows, bounds.far_outside(values), values, cause, remedy)

    def note_starts(self, field: str, values: np.ndarray, starts: np.ndarray) -> None:
        if (part := self._part(field)).name in self._needs.sample.first_pictures:
            held = self._first_pictures[part]
            held.extend(values[starts[: MAX_PICTURES - len(held)]])

    def compare_pictures(self) -> Iterator[str]:
        """An episode begins in much the same scene, whoever recorded it. Gives what it changes."""
        for part, pictures in self._first_pictures.items():
            name = f"the picture {part.name}".strip()
            live = np.array(self._needs.sample.first_pictures[part.name], float)
            recorded = np.array(pictures, float)
            spreads = [one.reshape(len(one), -1).std(1).mean() for one in (recorded, live)]
            if part.standardized and 0 < OTHER_UNITS * min(spreads) < max(spreads):
                raise SourceError(
                    f"{name} begins with values from {recorded.min():.3g} to {recorded.max():.3g}, "
                    f"and the env's with {live.min():.3g} to {live.max():.3g}. Convert one to the "
                    "other's units, as with env.wrappers"
                )
            scene = recorded.mean(0)
            upright, flipped = (
                np.array([_likeness(view, one) for one in live])
                for view in (scene, np.flip(scene, _height_axis(part)))
            )
            if (flipped > np.maximum(upright + CLEARLY, SAME_SCENE)).all():
                self._upside_down.add(part)
                yield f"{name} is upside down against the env's, and is turned to match it"

    def _part(self, field: str) -> Part:
        return self._needs.parts[field.removeprefix("next_")]


def converted(
    recording: Recording, field: str, first: int, end: int, wanted: ArraySpec
) -> np.ndarray:
    """Dimensions of size 1 do not matter and floats may round; nothing else changes."""
    values, name = recording.columns[field][first:end], recording.names[field]
    found, needed = (
        [size for size in one if size != 1] for one in (values.shape[1:], wanted.shape)
    )
    if found != needed:
        raise SourceError(
            f"{name} has the shape {values.shape[1:]} for each step, but the env needs "
            f"{wanted.shape}. Record it with the env and wrappers that the run has",
            recording.locate(first)[0],
        )
    values = values.reshape(len(values), *wanted.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = values.astype(wanted.dtype, copy=False)
    if wanted.dtype.kind != "f" and stored is not values:
        cause = f"{name} does not fit the env's {wanted.dtype}"
        refuse(recording, np.arange(first, end), stored != values, values, cause)
    return stored


def refuse(
    recording: Recording,
    rows: np.ndarray,
    faulty: np.ndarray,
    values: np.ndarray,
    cause: str,
    remedy: str = REMOVE,
) -> None:
    """If any of the values is faulty. `rows` says where in the recording they stand."""
    if faulty.any():
        index = np.unravel_index(faulty.argmax(), faulty.shape)
        place, step = recording.locate(rows[index[0]])
        raise SourceError(f"{cause}: step {step} has {values[index]:.6g}. {remedy}", place)


def _height_axis(part: Part) -> int:
    return -3 if part.channels_last else -2


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (one.ravel() - one.mean() for one in (first, second))
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))
