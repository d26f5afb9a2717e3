"""Frames to a GIF or an MP4 file."""

import io
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import imageio_ffmpeg
import numpy as np
from PIL import Image

from offpolicy.atomic import atomic_write, partial_name

Frames: TypeAlias = Iterable[tuple[np.ndarray, float]]  # each with the frames a second

MAX_FPS = {".gif": 30.0, ".mp4": 60.0}  # viewers slow a faster GIF down


def gif(frames: Frames, max_side: int | None = None) -> bytes:
    images, milliseconds = [], 0.0
    for frame, fps in frames:
        image, milliseconds = Image.fromarray(frame), 1000 / fps
        if max_side:
            image.thumbnail((max_side, max_side))
        images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
    file = io.BytesIO()
    for first in images[:1]:
        first.save(
            file, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0
        )
    return file.getvalue()


def write(path: Path, frames: Frames) -> None:
    """The suffix chooses the format. The file appears whole or not at all."""
    if path.suffix.lower() == ".gif":
        content = gif(frames)
        with atomic_write(path) as file:
            file.write(content)
        return
    rest = iter(frames)
    first, fps = next(rest)
    height, width = first.shape[:2]
    partial = partial_name(path.absolute())
    # H.264 needs even sides. Padding keeps the pixels, which the library's rescaling would blur.
    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-movflags", "+faststart", "-f", "mp4"]
    writer = imageio_ffmpeg.write_frames(
        str(partial), (width, height), fps=fps, macro_block_size=1, output_params=options
    )
    try:
        with closing(writer):
            writer.send(None)
            for frame, _ in chain([(first, fps)], rest):
                writer.send(frame)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
