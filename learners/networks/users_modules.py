"""Builds the module that `algo.network` or `algo.encoder` names, and tries it once."""

import inspect
import math
import pkgutil
from typing import Any

import torch
from torch import Tensor, nn

from learners.interface import UnusablePartError

TRIAL_ROWS = 3


def build_module(key: str, name: str, *arguments: Any, **offers: Any) -> nn.Module:
    """Of `offers`, the class gets those that it names."""
    try:
        kind = pkgutil.resolve_name(name)
        wanted = inspect.signature(kind).parameters
        module = kind(*arguments, **{one: offers[one] for one in offers if one in wanted})
    except Exception as error:
        call = f"{name}({', '.join(map(repr, arguments))})"
        raise UnusablePartError(f"{key} is built as {call}, which fails: {error!r}") from error
    for parameter in module.parameters():
        if not nn.parameter.is_lazy(parameter):  # the fused Adam takes them to be dense
            parameter.data = parameter.data.contiguous()
    for layer in module.modules():
        # Frozen means frozen: its running statistics stay too, and its dropout is off.
        if (held := list(layer.parameters())) and not any(one.requires_grad for one in held):
            layer.eval()
    return module


def output_width(key: str, module: nn.Module, example: Any, wanted: int | None = None) -> int:
    """`example` has `TRIAL_ROWS` rows. The trial also gives lazy layers their weights."""
    named = f"{key}'s {type(module).__name__}"
    try:
        output = _try_once(module, example)
    except Exception as error:
        raise UnusablePartError(
            f"{named} fails on an input of {_described(example)}: {error!r}"
        ) from error
    fits = isinstance(output, Tensor) and output.dtype == torch.float32 and output.ndim == 2
    if not (fits and len(output) == TRIAL_ROWS and wanted in (None, output.shape[1])):
        raise UnusablePartError(
            f"{named} gives {_described(output)} for a batch of {TRIAL_ROWS}. Its forward must "
            f"return one float32 tensor of the shape [batch, {wanted or 'features'}]"
        )
    return output.shape[1]


def _try_once(module: nn.Module, example: Any) -> Any:
    """In `eval` mode, so that running statistics stay as they are."""

    def note_places(layer: Any, _: object, output: Tensor) -> None:
        layer.output_places = math.prod(output.shape[2:])  # for `size_of`

    modes = {layer: layer.training for layer in module.modules()}
    convolutions = [one for one in modes if isinstance(one, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    hooks = [layer.register_forward_hook(note_places) for layer in convolutions]
    with torch.no_grad():
        output = module.eval()(example)
    for hook in hooks:
        hook.remove()
    for layer, mode in modes.items():
        layer.training = mode
    return output


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_described(x)}" for key, x in value.items()) + "}"
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    return f"a {type(value).__name__}"
