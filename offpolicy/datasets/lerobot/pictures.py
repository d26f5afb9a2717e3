"""An episode's pictures, from a video or from its rows, in the size and form of the env's."""

import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

import av
import numpy as np

from collectors.envs.spaces import Part
from offpolicy.datasets.interface import SourceError
from offpolicy.datasets.lerobot.layout import Clip

IN_STEP = 0.25  # of a frame's time
REMEDY = "Download or encode it again, or remove the episode"


class Pictures:
    """An array that is decoded as it is sliced, in rising order."""

    def __init__(self, frames: Iterator[Any], count: int, part: Part, place: str) -> None:
        self._frames, self._part, self._place, self._reached = frames, part, place, 0
        self.shape, self.dtype = (count, *part.shape), np.dtype(np.uint8)
        self._height, self._width, self._channels = sides(part)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, end, _ = rows.indices(self.shape[0])
        chosen = islice(self._frames, first - self._reached, end - self._reached)
        try:
            pictures = [self._as_array(frame) for frame in chosen]
            if end == self.shape[0]:
                next(self._frames, None)  # so that the checks after the last frame are made
        except av.FFmpegError as error:
            raise SourceError(
                f"a picture cannot be decoded: {error}. {REMEDY}", self._place
            ) from error
        except SourceError as error:
            raise SourceError(f"{error}. {REMEDY}", self._place) from error
        self._reached = end
        return np.array(pictures, np.uint8).reshape(-1, *self._part.shape)

    def _as_array(self, frame: Any) -> np.ndarray:
        kind = "rgb24" if self._channels == 3 else "gray"
        picture = frame.reformat(self._width, self._height, kind, interpolation="AREA").to_ndarray()
        return (
            picture if self._part.channels_last or picture.ndim == 2 else picture.transpose(2, 0, 1)
        )


def sides(part: Part) -> tuple[int, int, int]:
    """Height, width and channels."""
    shape = (1, *part.shape) if len(part.shape) == 2 else part.shape
    if part.standardized or len(shape) > 3 or shape[-1 if part.channels_last else 0] not in (1, 3):
        raise SourceError(
            f"its pictures are colour or grey bytes, but the env's {part.name} is {part.dtype} "
            f"{part.shape}. Have the env give one picture of bytes, and stack with env.history"
        )
    height, width, channels = shape if part.channels_last else (*shape[1:], shape[0])
    return height, width, channels


def embedded_frames(column: Any) -> Iterator[Any]:
    for row in column:
        if (data := row["bytes"].as_py()) is None:
            raise SourceError(f"the picture {row['path']} is not embedded in its row")
        with av.open(io.BytesIO(data)) as file:
            yield next(file.decode(video=0))


def video_frames(clip: Clip, timestamps: np.ndarray, fps: float) -> Iterator[Any]:
    """One for each row, which must be at that row's time."""
    if not clip.path.is_file():
        raise SourceError(f"its video {clip.path} is missing")
    slack, count = IN_STEP / fps, len(timestamps)
    if clip.end is not None and (frames := round((clip.end - clip.start) * fps)) != count:
        raise SourceError(f"it has {count} rows, but {frames} frames in {clip.path}")
    with av.open(str(clip.path)) as file:
        stream = file.streams.video[0]
        file.seek(int(max(clip.start - slack, 0) / stream.time_base), stream=stream)
        decoded = (frame for frame in file.decode(stream) if frame.time >= clip.start - slack)
        for row, time in enumerate(clip.start + timestamps.astype(float)):
            if (frame := next(decoded, None)) is None:
                raise SourceError(f"its video {clip.path} ends after {row} of its {count} rows")
            if abs(frame.time - time) > slack:
                raise SourceError(
                    f"its video {clip.path} is out of step: row {row} is at {time:.3f} s, and its "
                    f"frame at {frame.time:.3f} s"
                )
            yield frame
        if clip.end is None and next(decoded, None) is not None:
            raise SourceError(f"its video {clip.path} has more frames than its {count} rows")
