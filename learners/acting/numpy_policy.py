"""A dense policy in NumPy, so that a collector starts without torch and acts in microseconds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learners.acting.numpy_heads import NumpyHead
from learners.interface import NORMALIZED_LIMIT, Part
from learners.networks.numpy_trunks import NumpyTrunk


class NumpyPolicy:
    """Computes what `learners.acting.policy.Policy` does, from its packed weights."""

    def __init__(
        self,
        parts: Sequence[Part],
        trunk: NumpyTrunk,
        shapes: Mapping[str, tuple[int, ...]],
        head: NumpyHead,
    ) -> None:
        self._parts = parts
        self._trunk = trunk
        self._shapes = shapes
        self._head = head
        self._parameters: list[np.ndarray] = []
        self._statistics: list[np.ndarray] = []

    def load(self, weights: np.ndarray) -> None:
        ends = np.cumsum([np.prod(shape) for shape in self._shapes.values()])
        arrays = {
            name: values.reshape(shape)
            for (name, shape), values in zip(
                self._shapes.items(), np.split(weights, ends[:-1]), strict=True
            )
        }
        self._parameters = [x for name, x in arrays.items() if name.startswith("network.")]
        self._statistics = [values for name, values in arrays.items() if name.startswith("inputs.")]

    def __call__(self, obs: Any, noise: np.ndarray | None = None) -> np.ndarray:
        x = self._vector(obs)
        if self._statistics:
            mean, scale = self._statistics
            x = ((x - mean) * scale).clip(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)
        return self._head(self._trunk(self._parameters, x), noise)

    def _vector(self, obs: Any) -> np.ndarray:
        columns = []
        for part in self._parts:
            values = obs[part.name] if part.name else obs
            values = values.reshape(len(values), -1)
            if part.kind == "vector":
                columns.append(values)
            for index, (first, count) in enumerate(part.categories):
                columns.append(values[:, index, None] == np.arange(first, first + count))
        return np.concatenate(columns, axis=1, dtype=np.float32)
