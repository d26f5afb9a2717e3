"""`ActionSpace.to_env_units` for tensors: on a simulator's device, and in an exported file."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from collectors.envs.actions import ActionSpace


class EnvUnits(nn.Module):
    bounds: Tensor
    gaps: Tensor  # between the values of each choice
    is_choice: Tensor
    is_whole: Tensor

    def __init__(self, space: ActionSpace) -> None:
        super().__init__()
        self.space, self.rounds = space, bool(space.is_whole.any())
        self.register_buffer("bounds", torch.tensor(np.array(space.action_bounds)).float())
        self.register_buffer("gaps", (torch.tensor(space.choices) - 1.0).clamp(min=1))
        self.register_buffer("is_choice", torch.tensor(space.is_choice))
        self.register_buffer("is_whole", torch.tensor(space.is_whole))

    def forward(self, actions: Tensor) -> Tensor:
        space, (low, high, middle, reach) = self.space, self.bounds
        if space.discrete:
            return _cast(actions + int(space.low[0]), space.action_dtype)
        actions = (middle + reach * self._nearest(actions)).maximum(low).minimum(high)
        if self.rounds:
            actions = actions.round().where(self.is_whole, actions)
        if space.action_leaves:  # each gets its own dtype, and not every device has float64
            return actions
        return _cast(actions, space.action_dtype).reshape(-1, *space.action_shape)

    def stored(self, actions: Tensor) -> Tensor:
        """The inverse, from [batch, numbers]."""
        _, _, middle, reach = self.bounds
        return self._nearest(((actions - middle) / reach.where(reach > 0, 1.0)).clamp(-1, 1))

    def _nearest(self, actions: Tensor) -> Tensor:
        if not self.space.choices:
            return actions
        nearest = 2 * ((actions + 1) / 2 * self.gaps).round() / self.gaps - 1
        return nearest.where(self.is_choice, actions)

    def in_env_form(self, actions: Tensor) -> Any:
        return self.space.in_env_form(actions, _cast)


def _cast(values: Tensor, dtype: str) -> Tensor:
    return values.to(getattr(torch, dtype))
