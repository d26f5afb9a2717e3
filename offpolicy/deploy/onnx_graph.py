"""What an ONNX file computes: from raw observations to actions in the env's units."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from collectors.envs.env_units import EnvUnits
from collectors.envs.spaces import Spaces
from collectors.stages.base_policy import BasePolicy
from collectors.stages.chunks import ActionChunks
from collectors.stages.features import FrozenFeatures
from collectors.stages.stage import Stage
from collectors.support.tree import leaves

AnyStage = TypeVar("AnyStage", bound=Stage)


class InEnvUnits(nn.Module):
    def __init__(self, policy: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.spaces, self.units = policy, spaces, EnvUnits(spaces)

    def forward(self, *parts: Tensor) -> tuple[Tensor, ...]:
        return self.scaled(self.stored_actions(*parts))

    def stored_actions(self, *parts: Tensor) -> Tensor:
        obs = {part.name: values for part, values in zip(self.spaces.actor, parts, strict=True)}
        return self.policy(obs.get("", obs))

    def scaled(self, actions: Tensor) -> tuple[Tensor, ...]:
        """One for each array of an action."""
        return tuple(values for _, values in leaves(self.units.in_env_form(self.units(actions))))


class WithHistory(nn.Module):
    """It takes one observation and a state, and gives an action and the next state.

    The state is one float32 vector for each env, all zeros when an episode begins. It holds a flag
    that says it has begun, each part's last window, and then any actions' next window.
    """

    def __init__(self, policy: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.act = InEnvUnits(policy, spaces.windowed)
        self.shapes = [part.shape for part in spaces.windowed.actor]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *parts, state = inputs
        begun, *flat = state.split([1, *map(math.prod, self.shapes)], dim=1)
        held = [x.reshape(-1, *shape) for x, shape in zip(flat, self.shapes, strict=True)]
        windows = [
            torch.where(
                begun.reshape(-1, *[1] * new.ndim) > 0, _slid(old, new), new[:, None].float()
            )
            for old, new in zip(held, parts, strict=False)
        ]
        past_actions = held[len(parts) :]
        as_given = [window.to(part.dtype) for window, part in zip(windows, parts, strict=True)]
        actions = self.act.stored_actions(*as_given, *past_actions)
        windows += [_slid(window, actions) for window in past_actions]
        next_state = torch.cat([torch.ones_like(begun), *(x.flatten(1) for x in windows)], dim=1)
        return *self.act.scaled(actions), next_state


class WithStages(nn.Module):
    """Around either of those. With a base policy, its action is the last of the actor's parts."""

    def __init__(self, core: nn.Module, stages: Sequence[Stage], own: Spaces) -> None:
        super().__init__()
        self.core, self.own, self.units = core, own, EnvUnits(own)
        self.encoder = features.encoder if (features := stage_in(stages, FrozenFeatures)) else None
        self.chunk = chunks.length if (chunks := stage_in(stages, ActionChunks)) else 0
        self.reach = (
            torch.tensor(base.reach(own)) if (base := stage_in(stages, BasePolicy)) else None
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        own, given = self.own, list(inputs)
        for index, part in enumerate(own.actor):
            if self.encoder is not None and part.kind == "image":
                given[index] = self.encoder(given[index], part)
        if self.reach is not None:
            given[len(own.actor)] = proposal = self.units.stored(given[len(own.actor)])
        outputs = self.core(*given)
        if self.reach is None and not self.chunk:
            return tuple(outputs)
        actions, *state = outputs
        if self.reach is not None:
            actions = (proposal + self.reach * actions).clamp(-1, 1)
        actions = actions.reshape(-1, len(own.low))
        if own.discrete:
            actions = ((actions[:, 0] + 1) / 2 * (own.action_dim - 1)).round().long()
        arrays = [x for _, x in leaves(self.units.in_env_form(self.units(actions)))]
        return *(x.unflatten(0, (-1, self.chunk)) if self.chunk else x for x in arrays), *state


def stage_in(stages: Sequence[Stage], kind: type[AnyStage]) -> AnyStage | None:
    return next((stage for stage in stages if isinstance(stage, kind)), None)


def state_size(spaces: Spaces) -> int:
    return 1 + sum(math.prod(part.shape) for part in spaces.windowed.actor)


def _slid(window: Tensor, new: Tensor) -> Tensor:
    return torch.cat([window, new[:, None].float()], dim=1)[:, 1:]
