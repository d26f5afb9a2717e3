"""The stages that a config asks for, and what they refuse."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from offpolicy.config.schema import CLASS_NAME, Config

if TYPE_CHECKING:
    from collectors.stages.stage import Stage, Use

QUIET_SPREAD = 0.2


def stages_of(
    config: Config, load_base: Callable[..., Any], any_frame_keys: Sequence[str] = ()
) -> list["Stage"]:
    """From the env outwards. Nothing is loaded until a stage is used."""
    env, stages = config.env, list["Stage"]()
    if (
        not (env.control_hz or env.base_policy or env.features)
        and env.action_repeat == env.action_chunk == 1
    ):
        return stages  # a plain config is read without Gymnasium
    from collectors.stages import base_policy, chunks, clock, features, repeat

    if env.control_hz:
        stages.append(clock.ControlRate(env.control_hz))
        any_frame_keys = (*any_frame_keys, *clock.ControlRate.info_keys)
    if env.action_repeat > 1:
        stages.append(repeat.ActionRepeat(env.action_repeat, any_frame_keys))
    if env.base_policy:  # it sees pictures, and not their features
        period = env.action_repeat / env.control_hz if env.control_hz else None
        settings = env.residual_scale, load_base, period, env.intervention_key
        stages.append(base_policy.BasePolicy(env.base_policy, *settings))
    if env.features:
        stages.append(features.FrozenFeatures(env.features))
    if env.action_chunk > 1:
        stages.append(chunks.ActionChunks(env.action_chunk, config.algo.gamma, any_frame_keys))
    return stages


def settle_stages(config: Config) -> None:
    env = config.env
    if env.control_hz:  # only a single instance is never left waiting inside an episode
        env.single_instance = True
    if env.base_policy or (env.control_hz and config.demos.path):
        config.algo.spread = config.algo.spread or QUIET_SPREAD


def stage_problems(config: Config) -> Iterator[tuple[str, str]]:
    env = config.env
    uses: dict[Use, object] = {
        "batched env": env.vectorization == "native",
        "hindsight": config.replay.hindsight,
        "corrections": env.intervention_key,
    }
    for stage in stages_of(config, load_base=lambda: None):
        for use, reason in stage.cannot_serve.items():
            if uses[use]:
                yield stage.key, f"{stage.key} {reason}"
    if env.features and not (
        CLASS_NAME.fullmatch(env.features) or re.match("timm:.", env.features)
    ):
        yield (
            "env.features",
            f"env.features is {env.features!r}, but must be timm:NAME or module:Class",
        )
