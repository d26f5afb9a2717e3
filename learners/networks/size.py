"""How large a network is, counted from the module itself."""

from typing import NamedTuple

from torch import nn


class Size(NamedTuple):
    parameters: int
    flops_per_row: float
    activations_per_row: int


def size_of(network: nn.Module) -> Size:
    """Of one forward pass. Each bias stands for one output, at each place where it is applied."""
    parameters = multiply_adds = activations = 0
    for layer in network.modules():
        places = getattr(layer, "output_places", 1)
        for name, tensor in layer.named_parameters(recurse=False):
            parameters += tensor.numel()
            if name == "bias":
                activations += places * tensor.numel()
            else:
                multiply_adds += places * tensor.numel()
    return Size(parameters, 2.0 * multiply_adds, activations)
