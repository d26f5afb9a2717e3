"""Writes records to metrics.jsonl and to TensorBoard's event files."""

import contextlib
import json
import os
import struct
import time
from collections import deque
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from offpolicy.atomic import atomic_write
from offpolicy.config.identity import as_text
from offpolicy.console import warn
from offpolicy.storage.run_folder import METRICS


class WholeRecords:
    """A file that never holds half a record. Those that the disk does not take wait their turn."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._waiting: deque[bytes] = deque()
        self.failure: OSError | None = None

    def write(self, record: bytes) -> None:
        self._waiting.append(record)
        self._catch_up()

    def close(self) -> None:
        self._catch_up()
        self._file.close()

    def _catch_up(self) -> None:
        while self._waiting:
            size = self._file.tell()
            try:
                if self._file.write(self._waiting[0]) < len(self._waiting[0]):
                    raise OSError("the disk is full")
            except OSError as error:
                self.failure = error
                with contextlib.suppress(OSError):
                    self._file.seek(self._file.truncate(size))
                return
            self._waiting.popleft()
        self.failure = None


class LogWriter:
    """Unbuffered and with no thread, unlike `SummaryWriter`, so a crash or a kill loses nothing."""

    def __init__(self, run_dir: Path, last_kept_step: int) -> None:
        """Records after `last_kept_step` belong to work that was lost, and are dropped."""
        _cut_after(run_dir / METRICS, last_kept_step)
        self._lines = WholeRecords(run_dir / METRICS)
        # TensorBoard reads the files in the order of their names.
        earlier = [path.name.split(".")[3] for path in run_dir.glob("events.out.tfevents.*")]
        stamp = max([int(time.time()), *(int(text) + 1 for text in earlier if text.isdigit())])
        event_file = run_dir / f"events.out.tfevents.{stamp}.{os.getpid()}"
        self._event_file = WholeRecords(event_file)
        self._events = RecordWriter(self._event_file)
        self._failing = False
        self._event(file_version="brain.Event:2")
        restart = SessionLog(status=SessionLog.START)  # hides earlier events from this step on
        self._event(step=last_kept_step + 1 if last_kept_step else 0, session_log=restart)

    def write(self, step: int, seconds: float, values: dict[str, float]) -> None:
        line = json.dumps({"step": step, "seconds": round(seconds, 3), **values}) + "\n"
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._lines.write(line.encode())
        self._event(step=step, summary=Summary(value=scalars))
        failure = self._lines.failure or self._event_file.failure
        if failure and not self._failing:
            warn(f"metrics cannot be written ({failure}); training goes on, and they wait for room")
        self._failing = failure is not None

    def write_settings(self, settings: dict[str, Any], run_name: str) -> None:
        """A row of the hyperparameter table. TensorBoard joins this folder's scalars to it."""
        row = {
            key: value if isinstance(value, int | float) else as_text(value)
            for key, value in settings.items()
        }
        self._event(summary=hparams_pb(row, trial_id=run_name))

    def write_clip(self, step: int, gif: bytes) -> None:
        """As an image, because TensorBoard plays an animated one."""
        width, height = struct.unpack_from("<HH", gif, 6)
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
        clip = Summary.Value(tag="eval/video", image=image)
        self._event(step=step, summary=Summary(value=[clip]))

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _event(self, **content: object) -> None:
        self._events.write(Event(wall_time=time.time(), **content).SerializeToString())


def _cut_after(path: Path, step: int) -> None:
    if path.exists():
        with path.open("rb") as lines, atomic_write(path) as kept:
            for line in lines:
                with contextlib.suppress(ValueError, KeyError, TypeError):  # torn by a crash
                    if json.loads(line)["step"] <= step:
                        kept.write(line.rstrip() + b"\n")
