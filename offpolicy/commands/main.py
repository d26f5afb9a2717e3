"""Parses the command line, and turns errors into messages and exit statuses."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from collectors.errors import UnusableEnvError
from collectors.support.streams import ForgivingStream, open_closed_streams
from offpolicy.commands import (
    collect,
    config,
    doctor,
    evaluate,
    export,
    report,
    resume,
    sweep,
    train,
)
from offpolicy.console import say, stdout_for_results_only
from offpolicy.errors import ConfigError, TrainingError
from offpolicy.version import __version__

ABOUT = "SAC and TD3 in PyTorch, around one replay buffer in shared memory."
COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "export": export,
    "collect": collect,
    "sweep": sweep,
    "report": report,
    "config": config,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("offpolicy", description=ABOUT, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        about = module.__doc__
        module.add_arguments(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    argv = list(sys.argv[1:] if argv is None else argv)
    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(argv or ["--help"])
    command = commands.choices[argv[0]]
    try:
        _refuse_foreign_flags(argv[1:], command)
        arguments = command.parse_intermixed_args(argv[1:])
        with stdout_for_results_only():
            return COMMANDS[argv[0]].run(arguments)
    except (ConfigError, UnusableEnvError) as error:
        for problem in error.args:
            say(f"error: {problem}")
        return 2
    except (TrainingError, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("ended at once; any earlier checkpoint is kept")
        return 130


def _refuse_foreign_flags(words: list[str], command: argparse.ArgumentParser) -> None:
    """Answer `--total-timesteps 1000` with what to type here."""
    from offpolicy.config.hints import unknown_key

    problems = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag, _, value = word.partition("=")
        if flag.startswith("--") and flag != "--" and flag not in command._option_string_actions:
            problems.append(
                unknown_key(flag, value or ("" if following.startswith("--") else following))
            )
    if problems:
        raise ConfigError(*problems)


def run() -> None:
    gc.set_threshold(2000, 10, 100)  # full collections would add a quarter to importing torch
    open_closed_streams()
    # Results get a descriptor of their own, so that native code and child processes miss them.
    sys.stdout = results = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="surrogateescape")
    os.dup2(2, 1)
    sys.stderr = ForgivingStream(sys.stderr)
    try:
        status = main()
    finally:
        sys.stdout = sys.stderr
        ForgivingStream(results).flush()
    gc.freeze()  # a last collection over torch's objects takes a third of a second
    sys.exit(status)
