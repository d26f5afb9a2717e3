"""Whether a config suits its env and this machine, once the env has told its spaces."""

from collectors.envs.spaces import Spaces
from offpolicy.algorithms import learner_class
from offpolicy.collection.worker import EnvInfo
from offpolicy.config.algorithms import BUILT_IN
from offpolicy.config.schema import Config
from offpolicy.errors import ConfigError
from offpolicy.replay.hindsight import goal_fields
from offpolicy.training import resources, start


def check_config_fits(config: Config, ready: EnvInfo) -> None:
    spaces, layout = ready.spaces, start.layout_for(ready.spaces)
    if config.algo.name in BUILT_IN:
        learner_class(config.algo.name, spaces)
    if config.algo.atoms and spaces.discrete:
        raise ConfigError("algo.atoms needs continuous actions, and these are Discrete; use null")
    if ready.num_envs > config.replay.capacity:
        raise ConfigError(f"replay.capacity is below the env's num_envs ({ready.num_envs})")
    if ready.num_envs > 1 and config.env.single_instance:
        raise ConfigError(f"env.single_instance needs one env, not a batch of {ready.num_envs}")
    if config.replay.hindsight:
        try:
            goal_fields(layout)
        except ValueError as error:
            raise ConfigError(f"replay.hindsight is set, but {error}") from None
    resources.check_memory(config, layout.row_bytes, start.parameter_count(config, spaces))


def check_env_fits(given: Spaces, spaces: Spaces) -> None:
    """An env can be played if it gives the actor's observations and takes its actions."""
    if (given.actor, given.low, given.high) != (spaces.actor, spaces.low, spaces.high):
        raise ConfigError(
            f"the policy has {spaces}, but the env that should run it has {given}. Check env.id, "
            "env.kwargs and eval.env_kwargs"
        )
