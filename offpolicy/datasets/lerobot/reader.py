"""Gives a dataset's features the names and the meaning that a run reads."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.spaces import Part
from collectors.support.tree import PLAIN_PART, dotted
from offpolicy.datasets.arrays import Joined
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.lerobot.layout import Layout, Listed
from offpolicy.datasets.lerobot.pictures import Pictures, embedded_frames, sides, video_frames
from offpolicy.datasets.recording import Place, Recording, RecordingReader

OBSERVATION, ACTION, REWARD, DONE = "observation.", "action", "next.reward", "next.done"
TRUNCATED, SUCCESS = "next.truncated", "next.success"
# What LeRobot calls the keys of its own envs.
RENAMED = {"agent_pos": "state", "pixels": "image", "": "state"}
OTHER_SHAPE = 0.05  # of the ratio of a picture's sides


class LeRobotReader:
    def __init__(
        self, root: Path, needs: Needs, reading: Reading, tell: Callable[[str], None]
    ) -> None:
        self._layout, self._needs, self._reading = Layout(root), needs, reading
        self._require_rate()
        self._features = {part: self._features_of(part) for part in needs.parts.values()}
        for part, (name, *_) in self._features.items():
            if part.kind == "image" and self._is_picture(name) and self._is_stretched(part, name):
                tell(
                    f"{name} is stretched to the env's {part.shape}. If the env crops, crop it too"
                )
        known = self._layout.features
        if ACTION not in known:
            raise SourceError(f"it has no feature {ACTION}, only {', '.join(known)}")
        self._flags = [name for name in (REWARD, DONE, TRUNCATED, SUCCESS) if name in known]
        self._is_sparse = REWARD in known and not any(
            _array(table[REWARD])[:-1].any() for _, table in self._layout.tables([REWARD])
        )

    def recordings(self) -> Iterator[Recording]:
        names = [name for several in self._features.values() for name in several]
        stored = [name for name in names if self._layout.features[name]["dtype"] != "video"]
        columns = list(dict.fromkeys([ACTION, "timestamp", *self._flags, *stored]))
        for episode, table in self._layout.tables(columns):
            place = Place(f", episode {episode.number}", is_episode=True)
            arrays = {"actions": _array(table[ACTION]), **self._outcomes(table)}
            for part in self._features:
                name = dotted("observations", part.name)
                arrays[name] = self._observed(part, episode, table, place.name)
            reading = replace(self._reading, keys={})
            recording = RecordingReader(arrays, self._needs, reading, place).read()
            for field, part in self._needs.parts.items():
                recording.names[field] = " + ".join(self._features[part])
            yield recording

    def _outcomes(self, table: Any) -> dict[str, np.ndarray]:
        """`next.done` is set at time-outs too, so the rest must say which ends are terminations."""
        found = {name: _array(table[name]).ravel() for name in self._flags}
        outcomes = {"rewards": found[REWARD]} if REWARD in found else {}
        if SUCCESS in found:
            outcomes["success"] = found[SUCCESS]
        if DONE not in found:
            return outcomes
        if TRUNCATED in found:
            return outcomes | {"dones": found[DONE], "timeouts": found[TRUNCATED]}
        if self._is_sparse and not self._reading.pays_last_step:
            done, paid = found[DONE] != 0, found[REWARD] != 0
            return outcomes | {"terminals": done & paid, "timeouts": done & ~paid}
        return outcomes | {"dones": found[DONE]}

    def _observed(self, part: Part, episode: Listed, table: Any, place: str) -> Any:
        name, *others = self._features[part]
        if not self._is_picture(name):
            arrays = [_array(table[one]) for one in (name, *others)]
            return Joined(arrays) if others else arrays[0]
        if name in episode.clips:
            frames = video_frames(
                episode.clips[name], _array(table["timestamp"]).ravel(), self._layout.fps
            )
        else:
            frames = embedded_frames(table[name])
        return Pictures(frames, episode.length, part, place)

    def _features_of(self, part: Part) -> list[str]:
        known, key = self._layout.features, part.name or PLAIN_PART
        given = [
            one if one in known else OBSERVATION + one for one in self._reading.keys.get(key, ())
        ]
        alike = [
            name
            for name in known
            if name.startswith(OBSERVATION) and self._is_picture(name) == (part.kind == "image")
        ]
        last = part.name.rpartition(".")[2]
        candidates = (
            [one for one in alike if part.name in (one, one.removeprefix(OBSERVATION))],
            [one for one in alike if one.rpartition(".")[2] in (last, RENAMED.get(last))],
            alike if not part.name else [],
        )
        names = given or next((several for several in candidates if len(several) == 1), [])
        pictures = [name for name in names if name in known and self._is_picture(name)]
        if (
            not names
            or set(names) - known.keys()
            or (pictures and (len(names) > 1 or part.kind != "image"))
        ):
            listed = ", ".join(
                f"{name} {tuple(known[name]['shape'])}"
                for name in known
                if name.startswith(OBSERVATION)
            )
            raise SourceError(
                f"it has no feature for the env's {key} {part.shape}. It has "
                f"{listed or 'no observations'}. Name one, or several vectors to join, in "
                f"demos.keys.{key}"
            )
        return names

    def _is_picture(self, name: str) -> bool:
        return self._layout.features[name]["dtype"] in ("image", "video")

    def _is_stretched(self, part: Part, name: str) -> bool:
        shape, (height, width, _) = self._layout.features[name]["shape"], sides(part)
        theirs = shape[1:] if shape[0] <= 4 else shape[:2]
        return not isclose(theirs[0] / theirs[1], height / width, rel_tol=OTHER_SHAPE)

    def _require_rate(self) -> None:
        hz, fps = self._needs.control_hz, self._layout.fps
        if hz and not isclose(fps * (self._reading.action_repeat or 1), hz, rel_tol=0.01):
            raise SourceError(
                f"it was recorded at {fps:g} frames a second, and env.control_hz is {hz:g}, so its "
                f"actions would move the robot differently. Set env.control_hz={fps:g}, or record "
                f"at {hz:g}"
            )


def _array(column: Any) -> np.ndarray:
    """A vector is stored as a list, and one of length 1 as a number."""
    try:
        return np.array(column.to_pylist())
    except ValueError as error:
        raise SourceError(f"the rows of a feature differ in length ({error})") from error
