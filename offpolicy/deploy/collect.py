"""Runs the ordinary collector with a fixed policy, for `offpolicy collect`."""

from pathlib import Path
from typing import Any

import numpy as np

from collectors.collector import ActingPolicy, Claim, Collector, CollectorOptions
from collectors.envs.adapter import Envs
from collectors.envs.spaces import stored_structure
from collectors.progress import Progress
from collectors.support.tree import map_leaves
from offpolicy.atomic import atomic_write
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.seeds import COMMAND_SEED, seed_for
from offpolicy.config.schema import Config
from offpolicy.datasets.interface import Origin
from offpolicy.errors import ConfigError
from offpolicy.replay import files
from offpolicy.replay.buffer import ReplayBuffer, ring_of
from offpolicy.replay.sampling.sampler import Sampler

CHUNK_STEPS = 32


class _Recording:
    """The collector's sink, pacer and source of weights."""

    def __init__(self, buffer: ReplayBuffer, random: bool) -> None:
        self._buffer, self._random = buffer, random

    def claim(self, num_envs: int, max_steps: int, ignore_limit: bool) -> Claim:
        missing = self._buffer.capacity - len(self._buffer)
        return Claim(min(-(-missing // num_envs), max_steps), len(self._buffer), self._random)

    def add(self, rows: dict[str, Any], wait: bool) -> bool:
        missing = self._buffer.capacity - len(self._buffer)
        self._buffer.add(**map_leaves(lambda column: column[:missing], rows))
        return True

    def end_episodes(self, env_ids: np.ndarray) -> None:
        self._buffer.end_episodes(env_ids)

    def release(self, unstored: int) -> None:
        """Nobody else claims steps."""

    def newer_than(self, version: int) -> None:
        """The weights never change."""


class _WithoutNoise:
    def __init__(self, policy: ActingPolicy) -> None:
        self._policy, self.load = policy, policy.load

    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> np.ndarray:
        return self._policy(obs)


def record(
    config: Config, policy: ActingPolicy, envs: Envs, steps: int, actions: str, progress: Progress
) -> ReplayBuffer:
    obs, critic = stored_structure(envs.spaces.actor), stored_structure(envs.spaces.critic)
    try:
        buffer = ReplayBuffer(
            steps, obs, envs.spaces.stored_action, critic_dim=critic, fields=envs.row_fields
        )
    except (MemoryError, OSError) as error:
        raise ConfigError(f"--steps {steps} is too many: {error}") from None
    ties = _Recording(buffer, random=actions == "random")
    policy = _WithoutNoise(policy) if actions == "deterministic" else policy
    options = CollectorOptions(CHUNK_STEPS, lambda _: progress, config.algo.noise_hold)
    collector = Collector(
        envs, policy, ties, ties, ties, options, seed_for(config.seed, COMMAND_SEED)
    )
    with attribute_errors_to("the env"):
        while collector.collect(lambda: False):
            pass
    buffer.end_episodes()
    return buffer


def save(buffer: ReplayBuffer, path: Path, config: Config, envs: Envs) -> None:
    """With what its rows mean, so that a run with other bounds or another repeat can tell."""
    ring, env = ring_of(buffer), config.env
    origin = Origin(
        env.id, env.action_repeat, envs.spaces.low, envs.spaces.high, envs.members.marks
    )
    with atomic_write(path) as file:
        files.write(file, ring, Sampler(ring, None, None), origin._asdict())
