"""Where a dataset keeps each episode's rows and video."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from offpolicy.datasets.interface import SourceError

VERSIONS = ("v2.0", "v2.1", "v3.0")
BATCH_ROWS = 64


class Clip(NamedTuple):
    path: Path
    start: float  # in seconds
    end: float | None  # None for the file's end


class Listed(NamedTuple):
    number: int
    length: int
    rows: Path
    clips: dict[str, Clip]  # by feature


class Layout:
    def __init__(self, root: Path) -> None:
        self._root = root
        try:
            self._info = json.loads((root / "meta" / "info.json").read_bytes())
            self.fps, version = float(self._info["fps"]), self._info["codebase_version"]
            self.features: dict[str, Any] = self._info["features"]
            if version not in VERSIONS:
                raise SourceError(
                    f"it has LeRobot's version {version}; convert it to {VERSIONS[-1]}"
                )
            self._videos = [key for key, one in self.features.items() if one["dtype"] == "video"]
            listed = self._listed_by_3() if version == "v3.0" else self._listed_by_2()
            self.episodes = sorted(listed, key=lambda episode: episode.number)
            total = self._info["total_episodes"]
        except (KeyError, IndexError, TypeError, json.JSONDecodeError) as error:
            raise SourceError(f"its meta folder is damaged ({error!r}); restore it") from error
        if len(self.episodes) != total:
            raise SourceError(
                f"its meta folder lists {len(self.episodes)} episodes of {total}. Download all of "
                "it or, if its recording was cut off, call finalize() when you record"
            )

    def tables(self, columns: list[str]) -> Iterator[tuple[Listed, Any]]:
        """Each episode with its rows. A file is read once, a few rows at a time."""
        for path, episodes in groupby(self.episodes, lambda episode: episode.rows):
            if not path.is_file():
                raise SourceError(f"{path.relative_to(self._root)} is missing; download it again")
            with parquet.ParquetFile(path) as file:
                if missing := sorted(set(columns) - set(file.schema_arrow.names)):
                    raise SourceError(f"{path.name} has no column {missing[0]}; restore it")
                found = _by_episode(
                    file.iter_batches(BATCH_ROWS, columns=[*columns, "episode_index"])
                )
                for episode in episodes:
                    table = next((rows for number, rows in found if number == episode.number), ())
                    if len(table) != episode.length:
                        cause = f"it has {len(table)} rows, but is listed with {episode.length}"
                        raise SourceError(f"{cause}; restore it", f", episode {episode.number}")
                    yield episode, table

    def _listed_by_2(self) -> Iterator[Listed]:
        lines = (self._root / "meta" / "episodes.jsonl").read_bytes().splitlines()
        for episode in map(json.loads, filter(bytes.strip, lines)):
            number = episode["episode_index"]
            place = {"episode_index": number, "episode_chunk": number // self._info["chunks_size"]}
            clips = {
                key: Clip(self._path("video_path", video_key=key, **place), 0.0, None)
                for key in self._videos
            }
            yield Listed(number, episode["length"], self._path("data_path", **place), clips)

    def _listed_by_3(self) -> Iterator[Listed]:
        for path in (self._root / "meta" / "episodes").glob("*/*.parquet"):
            names = [one for one in parquet.read_schema(path).names if not one.startswith("stats/")]
            for episode in parquet.read_table(path, columns=names).to_pylist():
                clips = {key: self._clip(episode, key) for key in self._videos}
                rows = self._path("data_path", **_file_of(episode, "data"))
                yield Listed(episode["episode_index"], episode["length"], rows, clips)

    def _clip(self, episode: dict[str, Any], key: str) -> Clip:
        path = self._path("video_path", video_key=key, **_file_of(episode, f"videos/{key}"))
        return Clip(path, *(episode[f"videos/{key}/{end}_timestamp"] for end in ("from", "to")))

    def _path(self, pattern: str, **fields: Any) -> Path:
        path = Path(self._info[pattern].format(**fields))
        if path.is_absolute() or ".." in path.parts:
            raise SourceError(f"its {pattern} leads out of its folder, to {path}; restore it")
        return self._root / path


def _file_of(episode: dict[str, Any], prefix: str) -> dict[str, int]:
    return {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}


def _by_episode(batches: Iterator[Any]) -> Iterator[tuple[int, Any]]:
    def runs() -> Iterator[tuple[int, Any]]:
        for batch in batches:
            numbers = batch["episode_index"].to_numpy()
            for rows in np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(numbers)) + 1):
                yield int(numbers[rows[0]]), batch.slice(rows[0], len(rows))

    for number, pieces in groupby(runs(), lambda run: run[0]):
        yield number, pa.Table.from_batches([piece for _, piece in pieces])
