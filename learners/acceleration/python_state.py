"""What a user's modules keep in plain attributes, where no checkpoint or graph looks."""

import hashlib
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

TORCHS_OWN = frozenset(vars(nn.Module()))


def users_values(learner: Any, buffers: bool = False) -> dict[str, object]:
    """The attributes of the modules that are not ours, in a form that compares."""
    registered = {id(one) for one in (*learner.modules(), *learner.tensors().values())}
    values: dict[str, Any] = {}
    for path, module in learner.named_modules():
        if not type(module).__module__.startswith("learners."):
            own = {name: _comparable(x, registered) for name, x in vars(module).items()}
            if buffers:
                own |= {name: digest(x) for name, x in module.named_buffers(recurse=False)}
            values |= {f"{path or 'self'}.{name}": own[name] for name in own.keys() - TORCHS_OWN}
    return values


def differing(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    return sorted(name for name in {*first, *second} if first.get(name) != second.get(name))


def digest(values: Tensor | np.ndarray) -> str:
    if isinstance(values, Tensor):
        values = values.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return hashlib.sha256(values.tobytes()).hexdigest()


def _comparable(value: Any, registered: set[int]) -> object:
    """None for what the learner has registered, and for what is no data, such as a function."""
    if id(value) in registered:
        return None
    if isinstance(value, nn.Module):  # in a plain list, say
        value = value.state_dict()
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | deque):
        return [_comparable(item, registered) for item in value]
    if isinstance(value, Tensor | np.ndarray):
        return digest(value)
    return repr(value) if isinstance(value, int | float | str | np.generic) else None
