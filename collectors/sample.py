"""A short look at what an env really returns, against which recorded steps are held."""

import time
from dataclasses import dataclass, field

import numpy as np

from collectors.envs.adapter import Envs
from collectors.envs.describe import Bounds
from collectors.exploration import Exploration

STARTS, MAX_STEPS, MAX_SECONDS = 3, 250, 2.0


@dataclass
class EnvSample:
    """Parts go by their names. Without steps, it has only what the env declares."""

    bounds: dict[str, Bounds] = field(default_factory=dict)  # those to which the env keeps
    first_pictures: dict[str, list[np.ndarray]] = field(default_factory=dict)
    terminated_after: set[int] = field(default_factory=set)  # the lengths of such episodes
    timed_out_after: set[int] = field(default_factory=set)
    always_pays: bool = False


def sample_env(envs: Envs, may_step: bool) -> EnvSample:
    """It takes random actions, so the envs must be restarted afterwards."""
    sample = EnvSample(dict(envs.bounds))
    if may_step:
        with envs.scope:
            _note_pictures(envs, sample)
            _note_steps(envs, sample)
    return sample


def _note_pictures(envs: Envs, sample: EnvSample) -> None:
    own = envs.members.own_spaces
    has_images = any(part.kind == "image" for part in own.actor + own.critic)
    for seed in range(STARTS * has_images):
        envs.restart(seed)
        for part, values in envs.members.own_parts(envs.observe()).items():
            if part.kind == "image":
                sample.first_pictures.setdefault(part.name, []).append(values[0].copy())


def _note_steps(envs: Envs, sample: EnvSample) -> None:
    exploration, deadline = Exploration(envs.spaces, envs.count, 1.0, 0), None
    sample.always_pays = True
    envs.restart(0)
    for _ in range(MAX_STEPS):
        envs.observe()
        step = envs.step(exploration.random_actions())
        sample.always_pays &= bool(step.rewards[... if step.valid is None else step.valid].all())
        for part, values in envs.members.own_parts(step.next_views).items():
            if part.name in sample.bounds and sample.bounds[part.name].far_outside(values).any():
                del sample.bounds[part.name]
        for env, length in step.endings.lengths() if step.endings else ():
            (sample.terminated_after if step.terminated[env] else sample.timed_out_after).add(
                length
            )
        deadline = deadline or time.monotonic() + MAX_SECONDS  # a first step may compile
        if time.monotonic() > deadline:
            return
