"""The NumPy forms of trunks. This module must not import torch, since collectors load it."""

from collections.abc import Sequence

import numpy as np


class NumpyMLP:
    def __call__(self, parameters: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        """`parameters` are the trunk's own, in torch's order."""
        *hidden, (last_weight, last_bias) = zip(parameters[::2], parameters[1::2], strict=True)
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            np.maximum(x, 0, out=x)
        return x @ last_weight + last_bias
