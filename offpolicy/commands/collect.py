"""record a run's policy as a saved buffer"""

import argparse
from pathlib import Path

from offpolicy.commands import options, playing
from offpolicy.console import say, show
from offpolicy.errors import TrainingError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="the file to write, such as rows.npz")
    options.add_overrides(parser)
    parser.add_argument("--steps", type=options.count, required=True, metavar="N", help="how many")
    parser.add_argument(
        "--actions",
        choices=("exploring", "deterministic", "random"),
        default="exploring",
        help="as in training (the default), as in evaluation, or as in the warm-up",
    )


def run(arguments: argparse.Namespace) -> int:
    from offpolicy.collection.env_setup import EnvSetup
    from offpolicy.deploy.collect import record, save

    out = options.output_file(arguments.out)
    config, policy, content, progress = playing.stored_policy(arguments)
    config.env.num_envs, config.eval.env_kwargs = 1, {}
    with playing.opened_envs(EnvSetup.of(config).for_evaluation(), content) as envs:
        buffer = record(config, policy, envs, arguments.steps, arguments.actions, progress)
    try:
        save(buffer, out, config, envs)
    except OSError as error:
        raise TrainingError(str(error)) from error
    say(f"recorded {len(buffer):,} steps in {len(buffer.episode_ids()):,} episodes")
    show(out)
    return 0
