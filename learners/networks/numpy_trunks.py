"""The NumPy forms of trunks. This module must not import torch, since collectors load it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

# It takes the trunk's own parameters, in torch's order, and then its input.
NumpyTrunk: TypeAlias = Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray]


class NumpyMLP:
    def __call__(self, parameters: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        *hidden, (last_weight, last_bias) = zip(parameters[::2], parameters[1::2], strict=True)
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            np.maximum(x, 0, out=x)
        return x @ last_weight + last_bias


class NumpyResidual:
    def __call__(self, parameters: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        block = NumpyMLP()
        x = x @ parameters[0] + parameters[1]
        for start in range(2, len(parameters) - 2, 4):
            x += block(parameters[start : start + 4], _normalized(x))
        return _normalized(x) @ parameters[-2] + parameters[-1]


def _normalized(x: np.ndarray) -> np.ndarray:
    centred = x - x.sum(1, keepdims=True) / x.shape[1]  # `mean` and `var` take twice as long
    return centred / np.sqrt(np.square(centred).sum(1, keepdims=True) / x.shape[1] + 1e-5)
