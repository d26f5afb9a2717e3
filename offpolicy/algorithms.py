"""From an algorithm's name to its learner, and from stored weights to its policy."""

from typing import Any

import torch
from torch import nn

from collectors.envs.spaces import Spaces
from learners.acting.policy import Policy
from learners.actor_critic import ActorCritic
from learners.custom import CustomLearner
from learners.discrete_sac import DiscreteSAC
from learners.interface import Learner
from learners.networks.size import Size
from learners.sac import SAC
from learners.settings import Settings
from learners.td3 import TD3
from offpolicy.config.algorithms import BUILT_IN, users_learner
from offpolicy.config.schema import Config, learner_settings
from offpolicy.errors import ConfigError


def learner_class(name: str, spaces: Spaces) -> type[ActorCritic]:
    if name == "td3" and spaces.discrete:
        raise ConfigError(
            "algo.name is td3, which needs continuous actions, but the action space is Discrete. "
            "Use algo.name=sac"
        )
    return TD3 if name == "td3" else DiscreteSAC if spaces.discrete else SAC


def learner_size(config: Config, spaces: Spaces) -> Size:
    """A user's class is built only once, so SAC with the same settings stands in for it."""
    return learner_class(config.algo.name, spaces).size(spaces, learner_settings(config))


def make_learner(
    name: str, spaces: Spaces, settings: Settings, device: torch.device | str
) -> Learner:
    if name in BUILT_IN:
        return learner_class(name, spaces)(spaces, settings, device)
    kind = users_learner(name, settings.kwargs)
    try:
        return CustomLearner(kind, spaces, settings, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise ConfigError(f"the learner {name} cannot be used: {error!r}") from error


def policy_of(content: dict[str, Any]) -> tuple[nn.Module, Spaces]:
    """The policy in a stored file's content."""
    name, settings = content["algo"], Settings(**content["settings"])
    spaces = Spaces.from_plain(content["spaces"])
    policy: nn.Module
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random stream alone
        if name in BUILT_IN:
            policy = Policy(spaces, settings, learner_class(name, spaces).head)
        else:
            policy = make_learner(name, spaces, settings, "cpu").policy()
    policy.load_state_dict(content["policy"])
    return policy, spaces
