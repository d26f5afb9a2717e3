"""Arguments that several commands take."""

import argparse
import os
from pathlib import Path

from offpolicy.errors import ConfigError


def count(text: str) -> int:
    try:
        if (number := float(text)).is_integer() and number >= 1:
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or one checkpoint's")
    parser.add_argument("--best", action="store_true", help="the best policy, not the newest")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as seed=7")


def output_file(path: Path, *suffixes: str) -> Path:
    path = path.expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise ConfigError(f"{path} must end in {' or '.join(suffixes)}")
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists; choose another name, or remove it")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ConfigError(f"{path.parent} is not a folder that can be written to")
    return path
