"""The learner and the replay that a run starts with: new, from a checkpoint, or another run's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from collectors.envs.spaces import Spaces
from learners.interface import Learner
from learners.settings import Role, Settings, names_with
from offpolicy.algorithms import fitting_stored_weights
from offpolicy.collection.seeds import SAMPLER_SEED, seed_for
from offpolicy.config.schema import Config
from offpolicy.console import say, warn
from offpolicy.datasets.interface import Needs
from offpolicy.errors import ConfigError
from offpolicy.replay import episode_data
from offpolicy.replay.files import ReplayFileError, SavedBuffer
from offpolicy.replay.history import new_ring
from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring
from offpolicy.shared.segment import is_segment_file
from offpolicy.storage.checkpoints import find_stored, readable_checkpoints
from offpolicy.storage.format import unreadable
from offpolicy.storage.migrations import learner_state
from offpolicy.storage.resume_rules import check_against_stored, config_of
from offpolicy.storage.run_folder import (
    CORRECTIONS,
    REPLAY,
    STATE,
    checkpoint_folders,
    set_aside_records,
)
from offpolicy.training.demos.sources import read_prefill
from offpolicy.training.rings import Replay, layout_for, replay_from_ring


class Restored(NamedTuple):
    replay: Replay
    corrections: Replay | None
    run: dict[str, Any] | None  # the checkpoint's, if there is one


def restore(run_dir: Path, config: Config, learner: Learner, needs: Needs) -> Restored:
    """Load the learner, and return the rest."""
    try:
        newest = _newest_checkpoint(run_dir, config, needs.spaces)
        content, replay, corrections = newest or ({}, None, None)
        with fitting_stored_weights(config.algo.name, learner.settings):
            if content:
                learner.load_state_dict(learner_state(content, learner))
            elif config.init_from:
                _load_networks(learner, config)
        if content and replay is None:
            warn("the checkpoint has no replay; the loaded policy refills it first")
        first_serial = content["run"]["next_serial"] if content else 0
        replay = replay or _new_replay(config, needs, first_serial)
    except (OSError, MemoryError) as error:
        raise ConfigError(f"replay.capacity or replay.path cannot be met: {error}") from error
    if not content:
        set_aside_records(run_dir)
    return Restored(replay, corrections, content.get("run"))


def _load_networks(learner: Learner, config: Config) -> None:
    """`init_from`: the networks, temperature and normaliser, with new optimisers and counters."""
    content = find_stored(Path(str(config.init_from)))
    if "learner" not in content:
        raise ConfigError("init_from names a policy without its critics; name the run's folder")
    theirs = {
        "algo.name": content["algo"],
        "the env": Spaces.from_plain(content["spaces"]).windowed,
    }
    ours = {"algo.name": config.algo.name, "the env": learner.spaces}
    for name in names_with(Role.NETWORKS):
        theirs[f"algo.{name}"] = getattr(Settings(**content["settings"]), name)
        ours[f"algo.{name}"] = getattr(learner.settings, name)
    if differing := [key for key in ours if ours[key] != theirs[key]]:
        raise ConfigError(
            *(
                f"init_from: {key} has {theirs[key]} there and {ours[key]} here"
                for key in differing
            ),
            "the networks fit only if these agree; start from that run's config.yaml",
        )
    try:
        learner.load_weights(learner_state(content, learner))
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"init_from: its networks are not those of this run. {cause}") from error


def _new_replay(config: Config, needs: Needs, first_serial: int) -> Replay:
    name, capacity = config.replay.prefill, config.replay.capacity
    prefill = read_prefill(name, config, needs) if name else None
    ring = new_ring(_replay_layout(config, needs.spaces), capacity, _free_live_path(config))
    ring.start_at(first_serial)
    replay = _replay_from_ring(ring, config)
    if prefill:
        prefill.add_to(replay.buffer)
        if len(ring) < prefill.rows:
            held = f"the last {len(ring):,} fit replay.capacity"
            warn(f"replay.prefill has {prefill.rows:,} rows; {held}")
    return replay


def _replay_layout(config: Config, spaces: Spaces) -> Layout:
    return layout_for(spaces, marks_corrections=config.env.intervention_key is not None)


def _newest_checkpoint(
    run_dir: Path, config: Config, spaces: Spaces
) -> tuple[dict[str, Any], Replay | None, Replay | None] | None:
    """The newest checkpoint that is whole, with any replay and corrections that it has."""
    folders = checkpoint_folders(run_dir)
    for folder, content in readable_checkpoints(run_dir):
        older = folders[folders.index(folder) + 1 :]
        if lost := _lost_file(folder, older, config_of(content, run_dir)):
            warn(f"{lost} is missing; trying the checkpoint before it")
            continue
        check_against_stored(config, content, run_dir, resuming=True)
        if (before := Spaces.from_plain(content["spaces"])) != spaces:
            raise ConfigError(
                f"the env had {before}, and now has {spaces}. Its spaces cannot change within a "
                "run; restore env.kwargs and env.wrappers, or start a new run"
            )
        try:
            corrections = _stored_corrections(folder / CORRECTIONS, config, spaces)
            replay = _stored_replay(folder / REPLAY, config, spaces, content["run"]["next_serial"])
        except ReplayFileError as error:
            warn(f"{error}; trying the checkpoint before it")
            continue
        for damaged in folders[: folders.index(folder)]:  # kept, but out of the rotation
            damaged.rename(damaged.with_name(f"damaged-{damaged.name}-{damaged.stat().st_ino}"))
        say(f"resuming from {folder}")
        return content, replay, corrections
    if folders:
        raise ConfigError(
            f"every checkpoint in {run_dir} is damaged. Restore one from a copy; if only its "
            f"{REPLAY} is damaged, remove that file to go on without the replay"
        )
    return None


def _lost_file(folder: Path, older: list[Path], stored: Config) -> Path | None:
    """One that this checkpoint was written with, if an older checkpoint still has all such."""
    names = [REPLAY] * stored.checkpoint.replay + [CORRECTIONS] * bool(stored.env.intervention_key)
    if not any(all((other / name).exists() for name in names) for other in older):
        return None
    return next((folder / name for name in names if not (folder / name).exists()), None)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        raise unreadable(path, error) from error


def _stored_replay(path: Path, config: Config, spaces: Spaces, next_serial: int) -> Replay | None:
    if not path.exists():
        return None
    with _reading(path), SavedBuffer(path) as saved:
        if (
            saved.oldest + saved.count != next_serial
            or saved.layout.to_plain() != _replay_layout(config, spaces).to_plain()
        ):
            raise ReplayFileError(
                f"{path} belongs to another checkpoint than the {STATE} beside it"
            )
        ring = saved.copied(config.replay.capacity, _free_live_path(config))
        if len(ring) < saved.count:
            warn(f"replay.capacity keeps the newest {len(ring):,} of {saved.count:,} stored rows")
        replay = _replay_from_ring(ring, config)
        saved.restore_priorities(replay.ring, replay.sampler)
    with replay.ring.lock:
        episode_data.close_all(replay.ring)
    return replay


def _stored_corrections(path: Path, config: Config, spaces: Spaces) -> Replay | None:
    if config.env.intervention_key is None:
        return None
    if not path.exists():
        warn(f"{path} is missing, so the run goes on without its earlier corrections")
        return None
    with _reading(path), SavedBuffer(path) as saved:
        if saved.layout.to_plain() != layout_for(spaces).to_plain():
            raise ReplayFileError(f"{path} belongs to another run")
        corrections = _replay_from_ring(saved.copied(config.demos.max_corrections, None), config)
        if (held := len(corrections.ring)) < saved.count:
            warn(f"demos.max_corrections keeps the newest {held:,} of {saved.count:,} stored steps")
        saved.restore_priorities(corrections.ring, corrections.sampler)
    return corrections


def _replay_from_ring(ring: Ring, config: Config) -> Replay:
    return replay_from_ring(ring, config, seed_for(config.seed, SAMPLER_SEED))


def _free_live_path(config: Config) -> Path | None:
    if config.replay.path is None:
        return None
    path = Path(config.replay.path)
    if is_segment_file(path):
        path.unlink()  # this run's own, as was checked; it has moved on since the checkpoint
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
