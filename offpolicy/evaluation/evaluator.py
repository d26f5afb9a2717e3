"""Evaluates snapshots of the policy. A snapshot is submitted, and its result is polled for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.envs.episodes import CutEpisode, Episode
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan, EvaluationRun, Played
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import Evaluate, EvaluationResult, Film, Player
from offpolicy.errors import ConfigError

SLICE_SECONDS = 0.1


class PolicySnapshot(NamedTuple):
    step: int
    weights: np.ndarray  # as an acting policy loads them
    content: dict[str, Any]  # what best.pt holds of it


class Evaluation(NamedTuple):
    snapshot: PolicySnapshot
    played: Played
    clip: bytes  # a GIF, or empty


@dataclass
class Evaluator:
    """It has one snapshot at a time."""

    player: Player
    plans: Callable[[int], EvaluationPlan]  # by the step of a snapshot
    film: Film | None  # unless the player does that itself
    should_stop: Callable[[], bool]
    in_background: bool = False  # whether it plays on while nobody polls

    def submit(self, snapshot: PolicySnapshot) -> None:
        self._snapshot = snapshot
        self._request = Evaluate(snapshot.weights, self.plans(snapshot.step))
        self.player.submit_evaluation(self._request)

    def poll(self, wait: bool) -> Evaluation | None:
        """The result, or None: at once, or with `wait` after a short time."""
        if not ((wait or self.in_background) and (result := self.player.poll_evaluation(wait))):
            return None
        clip = self.film(self._request, self.should_stop) if self.film else result.clip
        return Evaluation(self._snapshot, result.played, clip)


class LocalPlayer:
    """Plays on envs of its own, in this process, while it is polled."""

    def __init__(self, envs: Envs, policy: ActingPolicy) -> None:
        self._envs, self._policy = envs, policy

    def submit_evaluation(self, request: Evaluate) -> None:
        self._policy.load(request.weights)
        self._run = EvaluationRun(self._envs, self._policy, request.plan)

    def poll_evaluation(self, wait: bool) -> EvaluationResult | None:
        with attribute_errors_to("evaluation"):
            played = self._run.advance(SLICE_SECONDS)
        return EvaluationResult(played) if played else None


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
