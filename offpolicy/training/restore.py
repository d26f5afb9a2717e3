"""The learner and the rows that a run starts with: new, from a checkpoint, or another run's."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from collectors.envs.spaces import Spaces
from learners.interface import Learner
from learners.settings import Role, Settings, names_with
from learners.td3 import TD3
from offpolicy.algorithms import fitting_stored_weights
from offpolicy.config.schema import Config
from offpolicy.console import say, warn
from offpolicy.datasets.interface import Needs
from offpolicy.errors import ConfigError
from offpolicy.replay.files import ReplayFileError
from offpolicy.storage.checkpoints import find_stored, readable_checkpoints
from offpolicy.storage.migrations import learner_state
from offpolicy.storage.resume_rules import check_against_stored, config_of, require_same_stages
from offpolicy.storage.run_folder import REPLAY, checkpoint_folders, set_aside_records
from offpolicy.training.stores.stores import Stores


def restore(
    run_dir: Path, config: Config, needs: Needs, learner: Learner, stores: Stores
) -> dict[str, Any] | None:
    """Load the learner and open the stores. Returns the checkpoint's `run`, if there is one."""
    content = _open_newest_checkpoint(run_dir, config, needs, stores)
    with fitting_stored_weights(config.algo.name, learner.settings):
        if content:
            learner.load_state_dict(learner_state(content, learner))
            return content["run"]
        if config.init_from:
            _load_networks(learner, config, needs)
    stores.open(None, 0)
    set_aside_records(run_dir)
    return None


def _load_networks(learner: Learner, config: Config, needs: Needs) -> None:
    """`init_from`: the networks, temperature and normaliser, with new optimisers and counters."""
    content = find_stored(Path(str(config.init_from)))
    try:
        require_same_stages(content["stages"], needs.marks)
    except ConfigError as error:
        raise ConfigError(f"init_from: {error}") from None
    if config.init_parts == "actor":
        _load_actor(learner, content)
        return
    if "learner" not in content:
        raise ConfigError(
            "init_from names a policy without its critics; name the run's folder, or set "
            "init_parts=actor"
        )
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
            "the networks fit only if these agree; start from that run's config.yaml, or set "
            "init_parts=actor if the actors agree",
        )
    try:
        learner.load_weights(learner_state(content, learner))
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"init_from: its networks are not those of this run. {cause}") from error


def _load_actor(learner: Learner, content: dict[str, Any]) -> None:
    """With its normaliser. The critics, and what they see, may differ."""
    theirs, ours = (
        replace(spaces, critic=())
        for spaces in (Spaces.from_plain(content["spaces"]).windowed, cast(Spaces, learner.spaces))
    )
    if theirs != ours:
        raise ConfigError(f"init_from: its actor has {theirs}, and this run's {ours}")
    # Any other setting that changes an actor also changes its weights' names or shapes.
    if (
        damped := Settings(**content["settings"]).damp_sparse_obs
    ) != learner.settings.damp_sparse_obs:
        raise ConfigError(f"init_from: its actor needs algo.damp_sparse_obs={damped}")
    try:
        learner.policy().load_state_dict(content["policy"])
    except RuntimeError as error:
        raise ConfigError(
            f"init_from: its actor is not that of this run. {' '.join(str(error).split())} Take "
            "algo.name, algo.network and the actor's widths from that run's config.yaml"
        ) from error
    if isinstance(learner, TD3):
        learner.target_actor.load_state_dict(learner.actor.state_dict())


def _open_newest_checkpoint(
    run_dir: Path, config: Config, needs: Needs, stores: Stores
) -> dict[str, Any] | None:
    """The newest that is whole."""
    spaces = needs.spaces
    folders = checkpoint_folders(run_dir)
    for folder, content in readable_checkpoints(run_dir):
        older = folders[folders.index(folder) + 1 :]
        if lost := _lost_file(folder, older, Stores(config_of(content, run_dir), needs).files):
            warn(f"{lost} is missing; trying the checkpoint before it")
            continue
        check_against_stored(config, content, run_dir, resuming=True)
        require_same_stages(content["stages"], needs.marks)
        if (before := Spaces.from_plain(content["spaces"])) != spaces:
            raise ConfigError(
                f"the env had {before}, and now has {spaces}. Its spaces cannot change within a "
                "run; restore env.kwargs and env.wrappers, or start a new run"
            )
        try:
            stores.open(folder, content["run"]["next_serial"])
        except ReplayFileError as error:
            warn(f"{error}; trying the checkpoint before it")
            continue
        for damaged in folders[: folders.index(folder)]:  # kept, but out of the rotation
            damaged.rename(damaged.with_name(f"damaged-{damaged.name}-{damaged.stat().st_ino}"))
        say(f"resuming from {folder}")
        return content
    if folders:
        raise ConfigError(
            f"every checkpoint in {run_dir} is damaged. Restore one from a copy; if only its "
            f"{REPLAY} is damaged, remove that file to go on without the replay"
        )
    return None


def _lost_file(folder: Path, older: list[Path], names: list[str]) -> Path | None:
    """One that this checkpoint was written with, if an older checkpoint still has all such."""
    if not any(all((other / name).exists() for name in names) for other in older):
        return None
    return next((folder / name for name in names if not (folder / name).exists()), None)
