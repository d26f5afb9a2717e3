"""`offpolicy doctor CONFIG`: builds a run as `train` would, and tries its env without training."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.adapter import Envs
from collectors.envs.episodes import Episode, as_episodes
from collectors.envs.single import trials
from collectors.envs.spaces import Part, Spaces
from collectors.exploration import Exploration
from collectors.support.machine import available_memory, format_bytes
from collectors.support.tree import dotted, leaves, map_leaves
from offpolicy.algorithms import learner_size
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.config.loading import load
from offpolicy.config.schema import Config
from offpolicy.console import warn
from offpolicy.storage import resume_rules
from offpolicy.storage.kept_presets import kept_presets
from offpolicy.storage.run_folder import RunFolder, nearest_folder
from offpolicy.training.api import built_run
from offpolicy.training.preflight import memory_needed
from offpolicy.training.stop import StopRequest
from offpolicy.training.stores.store import layout_for

RANGE_STEPS, MAX_LISTED_INPUTS = 500, 150
SPEED_SECONDS = 2.0
REPEAT_STEPS, REPEAT_SECONDS = 20, 0.5

Finding = tuple[str, str]


def try_config(sources: Sequence[Any]) -> Iterator[Finding]:
    """Warns and raises as `train` would."""
    config = load(sources, find_env=True, kept_presets=kept_presets)
    env_setup = EnvSetup.of(config).for_collector(0)
    with attribute_errors_to("the env"):
        envs = env_setup.build()
    with closing(envs):
        yield from _spaces(envs.spaces.windowed)
        if (memory := env_setup.memory) and (each := envs.members.bytes_each):
            yield "envs' memory", f"{format_bytes(each)} each, for {memory.envs:,} envs"
            with attribute_errors_to("the env"):
                memory.require_room(each)
        if config.env.control_hz:
            yield "steps", "none are tried, since env.control_hz says that it is a real robot"
        else:
            yield from _steps(envs, env_setup)
    yield from _memory(config, envs.spaces)
    yield "run", _build_and_discard(config)


def _steps(envs: Envs, env_setup: EnvSetup) -> Iterator[Finding]:
    with attribute_errors_to("the env"):
        first, _ = _play(envs, REPEAT_STEPS, REPEAT_SECONDS)
        found = [*_speed(envs, env_setup.config), *_ranges(envs)]
    yield from found
    with attribute_errors_to("the env"):
        if env_setup.mode.one_per_process:
            again, _ = _play(envs, len(first), math.inf)
        else:
            envs.close()
            with closing(env_setup.build()) as fresh:
                again, _ = _play(fresh, len(first), math.inf)
        repeats = trials.same_values(first, again)
    remedy = "see env.seed_kwarg if the env ignores reset's"
    yield "one seed", "repeats" if repeats else f"does not repeat; {remedy}"


def _spaces(spaces: Spaces) -> Iterator[Finding]:
    for side, parts in (("actor", spaces.actor), ("critics", spaces.critic)):
        for part in parts:
            yield (
                f"{side} input",
                f"{part.name} {part.dtype} {part.shape}, {_treatment(part)}".strip(),
            )
    if not spaces.critic:
        yield "critics input", "the actor's"
    yield "actions", spaces.action_summary


def _treatment(part: Part) -> str:
    if part.kind == "image":
        return f"an image with its channels {'last' if part.channels_last else 'first'}"
    return f"{'one-hot' if part.kind == 'category' else 'flattened'} into {part.width} inputs"


def _play(
    envs: Envs, max_steps: float, seconds: float, keep: bool = True
) -> tuple[tuple[Any, ...], list[Episode]]:
    """With random actions, which are the same each time. Returns each step's outcome if kept."""
    exploration, deadline = Exploration(envs.spaces, envs.count, 1.0, 0), time.monotonic() + seconds
    outcomes: list[Any] = []
    episodes: list[Episode] = []
    envs.restart(0)
    with envs.scope:
        while not outcomes or (len(outcomes) < max_steps and time.monotonic() < deadline):
            envs.observe()
            step = envs.step(exploration.random_actions())
            outcomes.append((step.next_views, step.rewards) if keep else None)
            episodes += as_episodes(step.endings.figures) if step.endings else []
    return tuple(outcomes), episodes


def _speed(envs: Envs, config: Config) -> Iterator[Finding]:
    start = time.monotonic()
    steps, episodes = _play(envs, math.inf, SPEED_SECONDS, keep=False)
    speed = len(steps) * envs.count / (time.monotonic() - start)
    yield (
        "speed",
        f"{speed:,.0f} steps/s in one collector with {envs.count} env{'s' * (envs.count > 1)}",
    )
    longest = max((episode.length for episode in episodes), default=len(steps))
    if episodes:
        mean = sum(episode.total_reward for episode in episodes) / len(episodes)
        yield (
            "random episodes",
            f"{len(episodes)} of up to {longest:,} steps, with a mean return of {mean:.4g}",
        )
    else:
        yield "random episodes", f"none ended in {longest:,} steps"
    limit = envs.time_limit or config.env.max_episode_steps or 0
    if config.eval.episodes and max(longest, limit) > config.eval.max_steps:
        warn("episodes can outlast eval.max_steps, where evaluation cuts them; raise it")
    elif not (episodes or limit):
        warn(
            "the env has no known time limit; if its episodes never end, set env.max_episode_steps"
        )


def _ranges(envs: Envs) -> Iterator[Finding]:
    """Of each input under random actions, or for a large part of all its inputs together."""
    outcomes, _ = _play(envs, RANGE_STEPS, REPEAT_SECONDS)
    views = map_leaves(lambda *steps: np.concatenate(steps), *(views for views, _ in outcomes))
    for path, values in leaves(views):
        values = values.reshape(len(values), -1)
        if values.shape[1] > MAX_LISTED_INPUTS:
            yield f"range of {dotted(*path)}", f"{values.min():.3g} to {values.max():.3g}"
            continue
        ends = enumerate(zip(values.min(0), values.max(0), strict=True))
        texts = [f"[{index}] {low:.3g} to {high:.3g}".ljust(23) for index, (low, high) in ends]
        for first in range(0, len(texts), 3):
            label = "" if first else f"range of {dotted(*path)}"
            yield label, " ".join(texts[first : first + 3]).rstrip()


def _memory(config: Config, spaces: Spaces) -> Iterator[Finding]:
    layout, size = layout_for(spaces), learner_size(config, spaces)
    per_row, rest = memory_needed(config, layout, size)
    needed, available = (
        format_bytes(rest + per_row * config.replay.capacity),
        format_bytes(available_memory()),
    )
    yield "networks", f"{size.parameters:,} parameters"
    yield "replay", f"{config.replay.capacity:,} rows of {layout.stored_bytes:,} bytes"
    yield (
        "run's memory",
        f"about {needed} beyond Python, torch and the envs, of {available} available",
    )


def _build_and_discard(config: Config) -> str:
    """In scratch folders on the disks that the run would use."""
    run_dir = Path(config.run_dir or "runs")
    if config.resume:
        resume_rules.check_changes(run_dir, config)
    resume_rules.require_storable(config)
    resume_rules.find_live_path(run_dir, config)
    resume_rules.check_live_path(run_dir, config)
    with ExitStack() as stack:

        def scratch_near(path: Path) -> Path:
            folder = tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest_folder(path))
            return Path(stack.enter_context(folder)).absolute()

        if config.replay.path:
            live = scratch_near(Path(config.replay.path).parent) / "live"
            config = replace(config, replay=replace(config.replay, path=str(live)))
        config = replace(config, run_dir=str(scratch_near(run_dir)))
        folder = stack.enter_context(closing(RunFolder(config)))
        built = stack.enter_context(built_run(folder, EnvSetup.of(config), StopRequest()))
        assert built is not None  # nothing asks it to stop
        return f"{built[0].description}, ready to train"
