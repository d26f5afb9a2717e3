"""Brings what an earlier version stored into today's form. Each step says what has changed."""

from collections.abc import Mapping
from typing import Any

from learners.actor_critic import ActorCritic
from learners.interface import Learner

OLD_EPSILON = 1e-8


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    content = {"config": None} | content
    if content["version"] < 3 and "learner" in content:
        state = content["learner"].get("own", content["learner"])
        if isinstance(state, dict):
            _copy_statistics_to_targets(state)
            _keep_observation_scales(state)
    return content


def learner_state(content: Mapping[str, Any], learner: Learner) -> dict[str, Any]:
    """Before version 3, most subclasses of SAC and TD3 were stored as whole learners."""
    state: dict[str, Any] = content["learner"]
    return state["own"] if isinstance(learner, ActorCritic) and "own" in state else state


def _copy_statistics_to_targets(state: dict[str, Any]) -> None:
    """Those of batch normalisation had stayed as they began."""
    for name in list(state):
        if str(name).startswith("target_critic.mlp.layers.") and name.endswith(
            (".mean", ".variance")
        ):
            state[name] = state[name.removeprefix("target_")].clone()


def _keep_observation_scales(state: dict[str, Any]) -> None:
    """A constant was added to each variance. It goes into the sums, so that no scale jumps."""
    for name, sums in state.items():
        if (
            str(name).startswith(("acting.inputs.", "privileged."))
            and "normalizer" in name
            and isinstance(sums, dict)
        ):
            sums["squares"] = sums["squares"] + OLD_EPSILON * sums["count"] * (sums["squares"] > 0)
