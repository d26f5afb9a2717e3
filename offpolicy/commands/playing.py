"""What `eval` and `collect` share: a stored policy, and the env to run it in."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from offpolicy.errors import ConfigError


@contextmanager
def policy_in_env(arguments: argparse.Namespace, episodes: int | None) -> Iterator[tuple[Any, ...]]:
    """The config, the policy and the envs: the evaluation's, or for None one of the training's."""
    from threadpoolctl import threadpool_limits

    from collectors.errors import UnusableEnvError
    from collectors.support.machine import usable_cores
    from offpolicy.collection.env_setup import EnvSetup
    from offpolicy.collection.failures import attribute_errors_to
    from offpolicy.config.loading import load
    from offpolicy.deploy.policy import stored_actor
    from offpolicy.evaluation.evaluator import check_env_fits
    from offpolicy.storage.resume_rules import stored_config

    run_dir = arguments.run.expanduser()
    config = load([stored_config(run_dir), *arguments.overrides], find_env=True)
    policy, spaces = stored_actor(run_dir, arguments.best)
    if episodes is None:
        config.env.num_envs, config.eval.env_kwargs = 1, {}
    config.eval.episodes = episodes or config.eval.episodes or 10
    try:
        env_setup = EnvSetup.of(config).for_evaluation(config)
        with attribute_errors_to("the env"):
            envs = env_setup.build()
        # NumPy starts a thread for each CPU, whatever the container's quota.
        with closing(envs), threadpool_limits(usable_cores()):
            check_env_fits(envs.spaces, spaces)
            yield config, policy, envs
    except UnusableEnvError as error:
        raise ConfigError(str(error)) from None
