"""go on with a run from its newest checkpoint"""

import argparse
from pathlib import Path
from typing import Any

from offpolicy.commands.train import train_from
from offpolicy.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings to change")


def run(arguments: argparse.Namespace) -> int:
    def sources() -> list[Any]:
        from offpolicy.storage.resume_rules import stored_config

        if any(word.startswith(("run_dir=", "resume=")) for word in arguments.overrides):
            raise ConfigError("a run goes on in its own folder; leave out run_dir and resume")
        folder = arguments.run.expanduser()
        return [stored_config(folder), *arguments.overrides, {"run_dir": folder, "resume": True}]

    return train_from(sources)
