"""What an ONNX file computes: from raw observations to actions in the env's units."""

import math

import torch
from torch import Tensor, nn

from collectors.envs.env_units import EnvUnits
from collectors.envs.spaces import Spaces
from collectors.support.tree import leaves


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


def state_size(spaces: Spaces) -> int:
    return 1 + sum(math.prod(part.shape) for part in spaces.windowed.actor)


def _slid(window: Tensor, new: Tensor) -> Tensor:
    return torch.cat([window, new[:, None].float()], dim=1)[:, 1:]
