"""Brings what an earlier version stored into today's form. Each step says what has changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from learners.actor_critic import ActorCritic
from learners.interface import Learner
from learners.losses.reward_scale import RewardNormalizer, by_octave
from learners.settings import Settings

OLD_EPSILON = 1e-8


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    content = {
        "config": None,
        "robot": {},
        "stages": {},
        "env_spaces": content.get("spaces"),
    } | content
    if content["version"] < 3 and "learner" in content:
        state = content["learner"].get("own", content["learner"])
        if isinstance(state, dict):
            _copy_statistics_to_targets(state)
            _keep_observation_scales(state)
            _keep_reward_scale(state, Settings(**content["settings"]).gamma)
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


def _keep_reward_scale(state: dict[str, Any], gamma: float) -> None:
    """Only the rewards' mean square was kept. So many rewards of just that size scale alike."""
    old = state.get(name := "values.normalizer._extra_state", {})
    if "squares" in old:
        size = np.sqrt([old["squares"] / old["count"]] if old["squares"] else [])
        sums = old["count"] * by_octave(size, size * RewardNormalizer(gamma).horizon)
        state[name] = {"count": old["count"], "sums": torch.tensor(sums, dtype=torch.float64)}
