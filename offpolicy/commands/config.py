"""print the resolved config, or list the presets"""

import argparse

from offpolicy.commands import train
from offpolicy.console import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)
    parser.add_argument("--list", action="store_true", help="name the presets")


def run(arguments: argparse.Namespace) -> int:
    from offpolicy.config.loading import load, to_yaml
    from offpolicy.config.sources import presets
    from offpolicy.storage.kept_presets import kept_presets

    if arguments.list:
        for name, path in presets().items():
            show(f"{name:<18}{path.read_text().splitlines()[0].removeprefix('# ')}")
    else:
        show(to_yaml(load(arguments.sources, find_env=True, kept_presets=kept_presets)).rstrip())
    return 0
