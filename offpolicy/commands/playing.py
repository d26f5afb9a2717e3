"""What `eval` and `collect` share: a stored policy, and the env to run it in."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collectors.collector import ActingPolicy
    from collectors.envs.adapter import Envs
    from collectors.progress import Progress
    from offpolicy.collection.env_setup import EnvSetup
    from offpolicy.config.schema import Config


def stored_policy(
    arguments: argparse.Namespace,
) -> tuple[Config, ActingPolicy, dict[str, Any], Progress]:
    """A best policy does not know its step, and is played as at the end of its run."""
    from collectors.progress import RunLength
    from offpolicy.config.loading import load
    from offpolicy.policies.trained import acting_policy
    from offpolicy.storage.checkpoints import open_policy

    source, content = open_policy(arguments.run, arguments.best)
    stored = load([source])
    length = RunLength(
        stored.train.total_steps, stored.env.num_envs * max(stored.collectors.count, 1)
    )
    progress = length.at(content.get("run", {}).get("env_steps", length.total_steps))
    config = load([source, *arguments.overrides], find_env=True)
    return config, acting_policy(content)[0], content, progress


@contextmanager
def opened_envs(env_setup: EnvSetup, content: dict[str, Any]) -> Iterator[Envs]:
    from threadpoolctl import threadpool_limits

    from collectors.envs.spaces import Spaces
    from offpolicy.collection.failures import attribute_errors_to
    from offpolicy.evaluation.evaluator import check_env_fits
    from offpolicy.storage.resume_rules import require_same_stages

    with attribute_errors_to("the env"):
        envs = env_setup.build()
    # As in a collector. Between such small steps, further threads only spin on a run's cores.
    with closing(envs), threadpool_limits(1):
        require_same_stages(content["stages"], envs.members.marks)
        check_env_fits(envs.spaces, Spaces.from_plain(content["spaces"]))
        yield envs
