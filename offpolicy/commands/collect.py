"""record a run's policy as a saved buffer"""

import argparse
import os
from pathlib import Path

from offpolicy.commands import playing
from offpolicy.console import say
from offpolicy.errors import ConfigError, TrainingError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    playing.add_run(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="the file to write, such as rows.npz")
    playing.add_overrides(parser)
    parser.add_argument("--steps", type=playing.count, required=True, metavar="N", help="how many")
    parser.add_argument(
        "--actions",
        choices=("exploring", "deterministic", "random"),
        default="exploring",
        help="as in training (the default), as in evaluation, or as in the warm-up",
    )


def run(arguments: argparse.Namespace) -> int:
    from offpolicy.training.recording import record

    out = arguments.out.expanduser()
    if out.exists():
        raise ConfigError(f"{out} exists; choose another name, or remove it")
    if not os.access(out.parent, os.W_OK):
        raise ConfigError(f"{out.parent} is not a folder that can be written to")
    with playing.policy_in_env(arguments, None) as (config, policy, envs):
        buffer = record(config, policy, envs, arguments.steps, arguments.actions)
    try:
        buffer.save(out)
    except OSError as error:
        raise TrainingError(str(error)) from error
    say(f"recorded {len(buffer):,} steps in {len(buffer.episode_ids()):,} episodes")
    print(out)
    return 0
