"""What `eval` and `collect` share: a stored policy, and the env to run it in."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from offpolicy.errors import ConfigError


def count(text: str) -> int:
    try:
        if (number := float(text)).is_integer() and number >= 1:
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("--best", action="store_true", help="the best policy, not the newest")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as seed=7")


@contextmanager
def policy_in_env(arguments: argparse.Namespace, episodes: int | None) -> Iterator[tuple[Any, ...]]:
    """The config, the policy and the envs: the evaluation's, or for None one of the training's."""
    from collectors.errors import UnusableEnvError
    from offpolicy.config.loading import load
    from offpolicy.policy import stored_actor
    from offpolicy.training.collection import blaming
    from offpolicy.training.env_job import EnvJob
    from offpolicy.training.evaluator import require_fit
    from offpolicy.training.resuming import stored_config

    run_dir = arguments.run.expanduser()
    config = load([stored_config(run_dir), *arguments.overrides], find_env=True)
    policy, spaces = stored_actor(run_dir, arguments.best)
    if episodes is None:
        config.env.num_envs, config.eval.env_kwargs = 1, {}
    config.eval.episodes = episodes or config.eval.episodes or 10
    try:
        job = EnvJob.of(config).for_evaluation(config)
        with blaming("the env"):
            envs = job.build()
        with closing(envs):
            require_fit(envs, spaces)
            yield config, policy, envs
    except UnusableEnvError as error:
        raise ConfigError(str(error)) from None
