"""The stages that a config asks for, and what they refuse."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from offpolicy.config.schema import Config, EnvConfig

if TYPE_CHECKING:
    from collectors.stages.stage import Stage, Use


def stages_of(env: EnvConfig, any_frame_keys: Sequence[str] = ()) -> list["Stage"]:
    """From the env outwards."""
    if env.action_repeat == 1:
        return []
    from collectors.stages.repeat import ActionRepeat  # a plain config is read without Gymnasium

    return [ActionRepeat(env.action_repeat, any_frame_keys)]


def stage_problems(config: Config) -> Iterator[tuple[str, str]]:
    uses: dict[Use, object] = {
        "batched env": config.env.vectorization == "native",
        "hindsight": config.replay.hindsight,
        "corrections": config.env.intervention_key,
    }
    for stage in stages_of(config.env):
        for use, reason in stage.cannot_serve.items():
            if uses[use]:
                yield stage.key, f"{stage.key} {reason}"
