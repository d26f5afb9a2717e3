"""Whether a run's checkpoints and its live replay will fit their disks."""

import shutil
from pathlib import Path
from typing import NamedTuple

from collectors.support.machine import format_bytes, round_down
from offpolicy.config.schema import Config, run_length
from offpolicy.errors import ConfigError
from offpolicy.storage.run_folder import checkpoint_folders, nearest_folder

STORED_PARAMETER_BYTES = 28  # a weight, its target, two moments, and the policy's copies


class CheckpointSizes(NamedTuple):
    row_bytes: int
    rows: int  # as many as the replay will come to hold
    parameters: int
    once: int  # the bytes that are still to be stored beside the checkpoints
    each: int  # any further bytes in each


def check_live_file(config: Config, row_bytes: int) -> None:
    if config.replay.path is None:
        return
    path = Path(config.replay.path).absolute()
    # A file that is there is this run's own, and will be replaced.
    free = shutil.disk_usage(nearest_folder(path.parent)).free
    free += path.stat().st_size if path.exists() else 0
    if (needed := row_bytes * config.replay.capacity) > free:
        raise ConfigError(
            f"replay.path needs {format_bytes(needed)}, and its disk has {format_bytes(free)} "
            f"free. replay.capacity={round_down(free // row_bytes)} would fit, or use another disk"
        )


def check_disk(config: Config, run_dir: Path, sizes: CheckpointSizes, step: int) -> None:
    """For a run that has got to `step`. An old checkpoint goes only once a new one is whole."""
    every, keep = config.checkpoint.every, config.checkpoint.keep
    saves = 1 + max((run_length(config) - 1) // every - step // every, 0) if every else 1
    stored = [
        sum(file.stat().st_size for file in one.iterdir()) for one in checkpoint_folders(run_dir)
    ]
    free, per_row = shutil.disk_usage(run_dir).free, sizes.row_bytes * config.checkpoint.replay
    rest = STORED_PARAMETER_BYTES * sizes.parameters + sizes.each

    def room_for_each(new: int) -> int:
        """While the last of so many new checkpoints is written."""
        removed = sum(stored[keep - (new - 1) :]) if new > 1 else 0
        return (free + removed - sizes.once) // new

    room = min(map(room_for_each, range(1, min(saves, keep + 1) + 1)))
    if (needed := rest + per_row * sizes.rows) > room:
        remedy = "Free some space" if stored else "Choose another run_dir"
        if per_row and (fitting := round_down((room - rest) // per_row)) > 0:
            remedy += f", or set checkpoint.replay=false; replay.capacity={fitting} would fit"
        raise ConfigError(
            f"each checkpoint will need about {format_bytes(needed)} in {run_dir}, and is written "
            f"beside the earlier ones, but the disk has {format_bytes(free)} free. {remedy}"
        )
