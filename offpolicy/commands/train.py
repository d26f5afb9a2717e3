"""train a policy"""

import argparse
import signal
from collections.abc import Callable, Sequence
from typing import Any

from offpolicy.console import show
from offpolicy.training.stop import StopRequest

SOURCES_HELP = "presets, YAML files and key=value overrides; later ones win, overrides over all"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="CONFIG|key=value", help=SOURCES_HELP)


def run(arguments: argparse.Namespace) -> int:
    return train_from(lambda: arguments.sources)


def train_from(sources: Callable[[], Sequence[Any]], stop: StopRequest | None = None) -> int:
    stop = stop or StopRequest()
    stop.catch_signals()  # before the slow imports, and until the process ends
    from offpolicy.training.api import train_until

    summary = train_until(stop, sources())
    show(summary.run_dir)
    return exit_status(summary.reason)


def exit_status(reason: str | None) -> int:
    return 128 + signal.Signals[reason] if reason and reason.startswith("SIG") else 0
