"""What every stage offers, for each place where steps are made or read."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeAlias

import gymnasium as gym

Use: TypeAlias = Literal["batched env", "hindsight", "corrections"]


class Stage(Protocol):
    @property
    def key(self) -> str:
        """The setting that asks for it."""

    @property
    def cannot_serve(self) -> Mapping[Use, str]:
        """Why, and the remedy. It continues a sentence that begins with the key."""

    @property
    def left_to_user(self) -> str:
        """What whoever plays the policy outside a run has to do in its place."""

    def around(self, env: gym.Env) -> "StagedEnv":
        """For collecting and evaluating. The env is a `CheckedEnv`, or has earlier stages."""


class StagedEnv(gym.Wrapper):
    def __getattr__(self, name: str) -> Any:
        """A vector env asks for what the `CheckedEnv` has found out."""
        return getattr(vars(self).get("env"), name)
