"""Whether a config suits its env and this machine, once the env has told its spaces."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from collectors.envs.describe import (
    SpaceOptions,
    flattened_image_warning,
    privileged_problem,
    stand_in_warning,
)
from collectors.support.machine import available_memory, format_bytes, round_down
from collectors.support.tree import map_leaves
from learners.interface import Batch
from learners.losses.terms import ONE_STEP
from learners.networks.size import Size
from offpolicy.algorithms import check_users_code, learner_size
from offpolicy.collection.interface import EnvInfo
from offpolicy.config.observations import history_overflow
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.replay.batches import as_batch
from offpolicy.replay.layout import Layout
from offpolicy.replay.sampling.hindsight import goal_fields
from offpolicy.training.disk import check_live_file
from offpolicy.training.stores.batch_source import one_step_rows
from offpolicy.training.stores.sources import needs_of
from offpolicy.training.stores.store import layout_for
from offpolicy.training.stores.stores import Stores

INDEX_BYTES, PRIORITY_BYTES = 48, 9  # for each row, in the learner's process
RESERVE_BYTES = 200_000_000  # for the libraries' own growth
ACTIVATION_BYTES = 12  # before and after its nonlinearity, and its gradient
PARAMETER_BYTES = 28  # a weight, its target, its gradient, two moments, and copies to save them


STATEFUL_WRAPPERS = {
    "NormalizeObservation": "algo.normalize_obs",
    "NormalizeReward": "algo.normalize_rewards",
}


def check_config_fits(config: Config, info: EnvInfo) -> Size:
    """Returns the size of the learner, which it has to count."""
    spaces, layout = info.spaces, layout_for(info.spaces)
    size = learner_size(config, spaces)
    if info.num_envs > config.replay.capacity:
        raise ConfigError(f"replay.capacity is below the env's num_envs ({info.num_envs})")
    if cause := history_overflow(config, info.num_envs):
        raise ConfigError(cause)
    if config.replay.hindsight:
        try:
            goal_fields(layout)
        except ValueError as error:
            raise ConfigError(f"replay.hindsight is set, but {error}") from None
    check_memory(config, layout, size, memory_beside_envs(info))
    check_live_file(config.replay, layout.stored_bytes)
    check_users_code(config, spaces, partial(_example_batch, config, info))
    return size


def _example_batch(config: Config, info: EnvInfo) -> Batch:
    """Zeros, with the columns that the run's batches will have."""
    rows, algo, layout = config.algo.batch_size, config.algo, layout_for(info.spaces.windowed)
    names = ["weights"] * (config.replay.sampler == "prioritized") + ["discounts"] * (
        algo.n_step > 1
    )
    names += [ONE_STEP] * (one_step_rows(algo, rows) is not None)
    columns = {name: torch.ones(rows) for name in names}
    columns |= Stores(config, needs_of(config, info)).further_columns(rows)
    batch = as_batch(layout, np.zeros((rows, layout.row_bytes), np.uint8), columns)
    return map_leaves(torch.Tensor.contiguous, batch)


def tell_of_env(config: Config, info: EnvInfo, options: SpaceOptions, is_stored: bool) -> None:
    """A run that is stored must still go on, whatever a new one is refused for."""
    for message in _env_warnings(config, info, options):
        warn(message)
    for problem in _undeployable(info, options):
        if not is_stored:
            raise ConfigError(problem)
        warn(problem)


def _env_warnings(config: Config, info: EnvInfo, options: SpaceOptions) -> Iterator[str]:
    yield from info.warnings
    for check in (stand_in_warning, flattened_image_warning):
        if message := check(info.spaces, options):
            yield message
    if config.env.num_envs not in (1, info.num_envs) and "num_envs" not in config.env.kwargs:
        yield (
            f"env.num_envs asks for {config.env.num_envs} envs, but the env built {info.num_envs}. "
            "Have its constructor take num_envs, or set the count in env.kwargs"
        )
    yield from Stores(config, needs_of(config, info)).warnings
    if message := _frame_stack_hint(config, info):
        yield message


def _undeployable(info: EnvInfo, options: SpaceOptions) -> Iterator[str]:
    """Why the policy could not be used outside this run."""
    if message := privileged_problem(info.spaces, options):
        yield message
    for wrapper, key in STATEFUL_WRAPPERS.items():
        if wrapper in info.wrapper_names:
            yield (
                f"the env is wrapped in {wrapper}, whose statistics differ from env to env, drift "
                f"under the stored rows, and are not saved with the policy. Use {key}=true instead"
            )


def _frame_stack_hint(config: Config, info: EnvInfo) -> str | None:
    spaces = info.spaces
    wrappers = [name for name in info.wrapper_names if "FrameStack" in name]
    images = [part for part in spaces.actor if part.kind == "image"]
    if not (wrappers and images):
        return None
    # Gymnasium's puts the frames first. Others join them as channels, three for a colour frame.
    shape, last = images[0].shape, images[0].channels_last
    count = shape[-1 if last else 0] if len(shape) == 3 else shape[0]
    count = count // 3 if len(shape) == 3 and count > 4 and count % 3 == 0 else count
    now = layout_for(spaces).stored_bytes * config.replay.capacity
    then = now // count // (1 if spaces.history else 2)
    return (
        f"the env is wrapped in {wrappers[0]}, so the replay takes {format_bytes(now)}. With "
        f"env.history={count} in the wrapper's place it would take about {format_bytes(then)}, and "
        "an exported policy would stack its own frames"
    )


def memory_needed(config: Config, layout: Layout, size: Size) -> tuple[int, int]:
    """Bytes for each row of the replay, and for all else in the learner's process."""
    replay, algo = config.replay, config.algo
    per_row = 0 if replay.path else layout.stored_bytes
    per_row += INDEX_BYTES * (algo.n_step > 1 or replay.hindsight > 0)
    per_row += PRIORITY_BYTES * (replay.sampler == "prioritized")
    batch = algo.batch_size * (
        4 * layout.sampled_bytes + ACTIVATION_BYTES * size.activations_per_row
    )
    return per_row, RESERVE_BYTES + PARAMETER_BYTES * size.parameters + batch


def memory_beside_envs(info: EnvInfo) -> int:
    """Not all envs exist yet: evaluation builds its own later, and EnvPool most at a reset."""
    available = available_memory()
    return available if info.memory_left is None else min(available, info.memory_left)


def check_memory(config: Config, layout: Layout, size: Size, available: int) -> None:
    replay = config.replay
    per_row, rest = memory_needed(config, layout, size)
    if rest > available:
        raise ConfigError(
            f"the networks and a batch need about {format_bytes(rest)} of memory, and "
            f"{format_bytes(available)} are available beside the envs. Lower algo.batch_size, "
            "algo.hidden or env.num_envs"
        )
    if (needed := rest + per_row * replay.capacity) > available:
        raise ConfigError(
            f"replay.capacity ({replay.capacity:,}) makes the run need about "
            f"{format_bytes(needed)} of memory, and {format_bytes(available)} are available. "
            f"replay.capacity={round_down((available - rest) // per_row)} would fit, or keep the "
            "replay on disk with replay.path"
        )
