"""What every stage offers, for each place where steps are made or read.

Within stages an observation is *flat*: one array, or a dict of parts by their dotted names. An
action is one array in the units of the spaces on that side.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import gymnasium as gym
import numpy as np

from collectors.envs.single.checked import flat_spaces
from collectors.envs.spaces import Spaces

Use: TypeAlias = Literal["batched env", "hindsight", "corrections"]


class Acting(Protocol):
    """A policy for one env, from a flat observation to an action."""

    def __call__(self, obs: Any) -> np.ndarray: ...
    def reset(self) -> None: ...


class Demonstration(NamedTuple):
    """One recorded episode."""

    observations: list[Any]  # flat, and one more than there are steps
    actions: np.ndarray  # as they are stored
    rewards: np.ndarray
    terminated: bool
    truncated: bool  # without either flag it bootstraps too


class Stage:
    """By default, a stage leaves everything as it is."""

    key: ClassVar[str]  # the setting that asks for it
    cannot_serve: ClassVar[dict[Use, str]]  # why, and the remedy, in a sentence after the key
    info_keys: ClassVar[tuple[str, ...]] = ()  # the numbers that it adds to infos

    @property
    def left_to_user(self) -> str | None:
        """What whoever plays the exported file has to do in its place."""
        return None

    def mark(self, inner: Spaces) -> str | None:
        """Set by a stage that changes what rows hold. With another mark they would differ."""
        return None

    def spaces(self, inner: Spaces) -> Spaces:
        return inner

    def around(self, env: Any) -> "StagedEnv":
        """For collecting and evaluating. The env is a `CheckedEnv`, or has earlier stages."""
        raise NotImplementedError

    def around_policy(self, policy: Acting, inner: Spaces) -> Acting:
        """For `load_policy`."""
        return policy

    def convert(self, episodes: Iterable[Demonstration], inner: Spaces) -> Iterable[Demonstration]:
        return episodes


class StagedEnv(gym.Wrapper):
    def __init__(self, env: Any, stage: Stage) -> None:
        super().__init__(env)
        self.inner: Spaces = env.described
        self.described, self.marks = stage.spaces(self.inner), env.marks
        if mark := stage.mark(self.inner):
            self.marks = env.marks | {stage.key: mark}
            self.observation_space, self.action_space = flat_spaces(self.described)

    def __getattr__(self, name: str) -> Any:
        """A vector env asks for what the `CheckedEnv` has found out."""
        return getattr(vars(self).get("env"), name)

    def play(self, actions: Iterable[Any], any_frame_keys: Sequence[str]) -> tuple[Any, ...]:
        """Several steps as one, which an ending cuts short. It has a list of their rewards."""
        rewards, highest = [], dict[str, float]()
        for action in actions:
            # A copy, since an env may change its action in place.
            obs, reward, terminated, truncated, info = self.env.step(copy.copy(action))
            rewards.append(float(reward))
            for key in info.keys() & any_frame_keys:
                highest[key] = float(np.fmax(info[key], highest.get(key, math.nan)))
            if terminated or truncated:
                break
        return obs, rewards, terminated, truncated, info | highest


def with_inner_spaces(stages: Sequence[Stage], spaces: Spaces) -> Iterable[tuple[Stage, Spaces]]:
    """From the env outwards, given the env's own."""
    for stage in stages:
        yield stage, spaces
        spaces = stage.spaces(spaces)
