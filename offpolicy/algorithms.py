"""From an algorithm's name to its learner, and from stored weights to its policy."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from collectors.envs.spaces import Spaces
from learners.acting.policy import Policy
from learners.actor_critic import ActorCritic
from learners.custom import CustomLearner
from learners.interface import Batch, Learner, UnusablePartError
from learners.networks.shared import sharing_problem
from learners.networks.size import Size
from learners.rehearsal import rehearse
from learners.sac import SAC
from learners.settings import Settings, users_modules
from learners.symmetry import Symmetry, require_mirror
from learners.td3 import TD3
from offpolicy.config.algorithms import (
    BUILT_IN,
    algorithm_of,
    require_torch_module,
    users_function,
    users_learner,
)
from offpolicy.config.schema import Config, learner_settings
from offpolicy.errors import ConfigError


def learner_class(name: str) -> type[ActorCritic]:
    return TD3 if name == "td3" else SAC


def learner_size(config: Config, spaces: Spaces) -> Size:
    """For a user's class, SAC with the same settings stands in."""
    with _naming_users_code(config.algo.name, settings := learner_settings(config)):
        if problem := sharing_problem(spaces, settings):
            raise ConfigError(problem)
        if settings.smoothness and (spaces.discrete or all(spaces.choices or [0])):
            raise ConfigError(
                f"algo.smoothness is for continuous actions, but the env takes "
                f"{spaces.action_summary}. Set it to 0"
            )
        kind = _class_with_our_step(config.algo.name, settings)
        if kind and spaces.choice_count:
            _require_choosing(kind, config.algo.name, config.algo.batch_size, spaces)
        return learner_class(config.algo.name).size(spaces.windowed, settings)


def make_learner(
    name: str, spaces: Spaces, settings: Settings, device: torch.device | str
) -> Learner:
    with _naming_users_code(name, settings):
        if name in BUILT_IN and not users_modules(settings):
            return _with_symmetry(learner_class(name)(spaces.windowed, settings, device), spaces)
        if kind := _class_with_our_step(name, settings):
            return _seeded(kind, spaces, settings, device, settings.seed)
        kind = users_learner(name, settings.kwargs)
        return CustomLearner(kind, spaces.windowed, settings, device)


def check_users_code(config: Config, spaces: Spaces, example: Callable[[], Batch]) -> None:
    """Rehearse a step that holds any. `example` makes a batch."""
    name, settings = config.algo.name, learner_settings(config)
    if settings.symmetry:
        _check_symmetry(name, settings, spaces)
    if name in BUILT_IN and not users_modules(settings):
        return
    with _naming_users_code(name, settings), torch.random.fork_rng(devices=[]):
        if kind := _class_with_our_step(name, settings):
            make = partial(_seeded, kind, spaces, settings, "cpu")
            rehearse(make, example(), may_draw=config.compile is False)


def _check_symmetry(name: str, settings: Settings, spaces: Spaces) -> None:
    if not _class_with_our_step(name, settings):
        raise ConfigError(
            f"{name} makes its own updates, so algo.symmetry would do nothing. Subclass SAC or TD3 "
            "and leave update as it is, or set algo.symmetry=null"
        )
    function = users_function("algo.symmetry", str(settings.symmetry))
    with _naming([f"algo.symmetry={settings.symmetry}"]):
        require_mirror(function, spaces)


def _with_symmetry(learner: ActorCritic, spaces: Spaces) -> ActorCritic:
    if name := learner.settings.symmetry:
        function = users_function("algo.symmetry", name)
        learner.symmetry = Symmetry(function, spaces, spaces.windowed).to(learner.device)
    return learner


def _class_with_our_step(name: str, settings: Settings) -> type[ActorCritic] | None:
    kind: Any = learner_class(name) if name in BUILT_IN else users_learner(name, settings.kwargs)
    return kind if algorithm_of(kind) and kind.update is ActorCritic.update else None


def _require_choosing(kind: type[ActorCritic], name: str, rows: int, spaces: Spaces) -> None:
    if kind.head == "deterministic":
        raise ConfigError(
            f"algo.name is {name}, which needs continuous actions, but the env takes "
            f"{spaces.action_summary}. Use algo.name=sac, or a subclass of offpolicy.SAC"
        )
    if rows < spaces.choice_count:
        raise ConfigError(
            f"an action has {spaces.choice_count} choices, and each needs a row of every batch. "
            f"Raise algo.batch_size to {spaces.choice_count} or more"
        )


def _seeded(
    kind: type, spaces: Spaces, settings: Settings, device: torch.device | str, seed: int
) -> ActorCritic:
    """A user's code may draw from the global generator, and may add tensors on any device."""
    torch.manual_seed(seed)
    settings = replace(settings, seed=seed)
    learner = kind(spaces.windowed, settings, torch.device(device), **settings.kwargs).to(device)
    learner.adopt_added_parameters()
    return _with_symmetry(learner, spaces)


def _naming_users_code(name: str, settings: Settings) -> AbstractContextManager[None]:
    modules = users_modules(settings)
    for key, module in modules.items():
        require_torch_module(key, module)
    own = [f"the learner {name}"] * (name not in BUILT_IN)
    return _naming([*own, *map("=".join, modules.items())])


@contextmanager
def _naming(parts: list[str]) -> Iterator[None]:
    try:
        yield
    except (ConfigError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if not parts:
            raise
        cause = error if isinstance(error, UnusablePartError) else f"{error!r}, {_origin(error)}"
        raise ConfigError(f"{' with '.join(parts)} cannot be used: {cause}") from error


def _origin(error: Exception) -> str:
    """The last line outside torch."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [one for one in frames if not one.filename.startswith(torch.__path__[0])][-1]
    return f"at line {frame.lineno} of {frame.filename}"


def policy_of(content: dict[str, Any]) -> tuple[nn.Module, Spaces]:
    """The policy in a stored file's content."""
    name, settings = content["algo"], Settings(**content["settings"])
    spaces = Spaces.from_plain(content["spaces"])
    policy: nn.Module
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random stream alone
        if name in BUILT_IN:
            with _naming_users_code(name, settings):
                policy = Policy(spaces.windowed, settings, learner_class(name).head)
        else:
            policy = make_learner(name, spaces, replace(settings, symmetry=None), "cpu").policy()
    with fitting_stored_weights(name, settings):
        policy.load_state_dict(content["policy"])
    return policy, spaces


@contextmanager
def fitting_stored_weights(name: str, settings: Settings) -> Iterator[None]:
    """A user's classes may have been edited since the weights were stored."""
    classes = [name] * (name not in BUILT_IN) + list(users_modules(settings).values())
    try:
        yield
    except RuntimeError as error:
        if not classes or isinstance(error, torch.OutOfMemoryError):
            raise
        raise ConfigError(
            f"the stored weights do not fit {' with '.join(classes)}. Restore the code that the "
            f"run was trained with. {' '.join(str(error).split())}"
        ) from error
