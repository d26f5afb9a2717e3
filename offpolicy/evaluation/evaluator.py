"""Evaluates snapshots of the policy. A snapshot is submitted, and its result is polled for."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.envs.episodes import CutEpisode, Episode
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan, EvaluationRun
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import Evaluate
from offpolicy.errors import ConfigError

SLICE_SECONDS = 0.1


class PolicySnapshot(NamedTuple):
    step: int
    weights: np.ndarray  # as an acting policy loads them
    content: dict[str, Any]  # what best.pt holds of it


class Evaluation(NamedTuple):
    snapshot: PolicySnapshot
    episodes: list[Episode]
    clip: bytes  # a GIF, or empty


# Makes a GIF of a request's first episode. It asks the function whether to give up.
Film: TypeAlias = Callable[[Evaluate, Callable[[], bool]], bytes]


Plans: TypeAlias = Callable[[int], EvaluationPlan]  # by the step of a snapshot


class Evaluator(Protocol):
    """It has one snapshot at a time."""

    in_background: bool  # whether it plays on while nobody polls

    def submit(self, snapshot: PolicySnapshot) -> None: ...

    def poll(self, wait: bool) -> Evaluation | None:
        """The result, or None: at once, or with `wait` after a short time."""


class Player(Protocol):
    """Whatever has envs to play on: a `LocalPlayer`, or the run's `Collection`."""

    def submit_evaluation(self, request: Evaluate) -> None: ...
    def poll_evaluation(self) -> list[Episode] | None: ...


class LocalPlayer:
    """Plays on envs of its own, in this process, while it is polled."""

    def __init__(self, envs: Envs, policy: ActingPolicy) -> None:
        self._envs, self._policy = envs, policy

    def submit_evaluation(self, request: Evaluate) -> None:
        self._policy.load(request.weights)
        self._run = EvaluationRun(self._envs, self._policy, request.plan)

    def poll_evaluation(self) -> list[Episode] | None:
        with attribute_errors_to("evaluation"):
            return self._run.advance(SLICE_SECONDS)


class ForegroundEvaluator:
    in_background = False

    def __init__(
        self,
        player: Player,
        plans: Plans,
        film: Film | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self._player, self._plans, self._film, self._should_stop = player, plans, film, should_stop

    def submit(self, snapshot: PolicySnapshot) -> None:
        self._snapshot, self._request = (
            snapshot,
            Evaluate(snapshot.weights, self._plans(snapshot.step)),
        )
        self._player.submit_evaluation(self._request)

    def poll(self, wait: bool) -> Evaluation | None:
        if not wait or (episodes := self._player.poll_evaluation()) is None:
            return None
        clip = self._film(self._request, self._should_stop) if self._film else b""
        return Evaluation(self._snapshot, episodes, clip)


def cut_warning(episodes: list[Episode]) -> str | None:
    if not (cut := [episode for episode in episodes if isinstance(episode, CutEpisode)]):
        return None
    return (
        f"{len(cut)} of {len(episodes)} evaluation episodes were cut at eval.max_steps, so their "
        "returns are partial. Raise it, or give the env a time limit with env.max_episode_steps"
    )


def check_env_fits(given: Spaces, spaces: Spaces) -> None:
    """An env can be played if it gives the actor's observations and takes its actions."""
    offered, needed = (
        (one.windowed.actor, one.action_summary, one.low, one.high) for one in (given, spaces)
    )
    if offered != needed:
        raise ConfigError(
            f"the policy has {spaces}, but the env that should run it has {given}. Check env.id, "
            "env.kwargs and eval.env_kwargs"
        )
