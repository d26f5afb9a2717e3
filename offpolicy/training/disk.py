"""Whether a run's checkpoints and its live replay will fit their disks."""

import shutil
from pathlib import Path

from collectors.support.machine import format_bytes, round_down
from learners.networks.size import Size
from offpolicy.config.schema import CheckpointConfig, ReplayConfig
from offpolicy.errors import ConfigError
from offpolicy.storage.run_folder import checkpoint_folders, nearest_folder
from offpolicy.training.clock import Clock
from offpolicy.training.stores.stores import Stores

STORED_PARAMETER_BYTES = 28  # a weight, its target, two moments, and the policy's copies


def check_live_file(replay: ReplayConfig, row_bytes: int) -> None:
    if replay.path is None:
        return
    path = Path(replay.path).absolute()
    # A file that is there is this run's own, and will be replaced.
    free = shutil.disk_usage(nearest_folder(path.parent)).free
    free += path.stat().st_size if path.exists() else 0
    if (needed := row_bytes * replay.capacity) > free:
        raise ConfigError(
            f"replay.path needs {format_bytes(needed)}, and its disk has {format_bytes(free)} "
            f"free. replay.capacity={round_down(free // row_bytes)} would fit, or use another disk"
        )


def check_disk(
    settings: CheckpointConfig, run_dir: Path, stores: Stores, size: Size, clock: Clock
) -> None:
    """An old checkpoint goes only once a new one is whole."""
    every, keep, step, ring = settings.every, settings.keep, clock.available, stores.replay.ring
    saves = 1 + max((clock.length - 1) // every - step // every, 0) if every else 1
    rows = min(len(ring) + clock.env_steps_left, ring.capacity)
    once = sum(store.bytes_to_store_once() for store in stores)
    stored = [
        sum(file.stat().st_size for file in one.iterdir()) for one in checkpoint_folders(run_dir)
    ]
    free, per_row = shutil.disk_usage(run_dir).free, ring.layout.stored_bytes * settings.replay
    rest = STORED_PARAMETER_BYTES * size.parameters
    rest += sum(one.ring.nbytes for one in stores if one.file and one is not stores.replay)

    def room_for_each(new: int) -> int:
        """While the last of so many new checkpoints is written."""
        removed = sum(stored[keep - (new - 1) :]) if new > 1 else 0
        return (free + removed - once) // new

    room = min(map(room_for_each, range(1, min(saves, keep + 1) + 1)))
    if (needed := rest + per_row * rows) > room:
        remedy = "Free some space" if stored else "Choose another run_dir"
        if per_row and (fitting := round_down((room - rest) // per_row)) > 0:
            remedy += f", or set checkpoint.replay=false; replay.capacity={fitting} would fit"
        raise ConfigError(
            f"each checkpoint will need about {format_bytes(needed)} in {run_dir}, and is written "
            f"beside the earlier ones, but the disk has {format_bytes(free)} free. {remedy}"
        )
