"""The little of JAX that the Playground adapter calls, in NumPy."""

from types import SimpleNamespace

import numpy as np


def default_backend():
    return "cpu"


def jit(function):
    return function


def _map(function, tree, *others):
    if isinstance(tree, dict):
        return {key: _map(function, tree[key], *(one[key] for one in others)) for key in tree}
    if isinstance(tree, tuple):
        parts = [_map(function, *parts) for parts in zip(tree, *others, strict=True)]
        return getattr(type(tree), "_make", tuple)(parts)
    return function(tree, *others)


def vmap(function):
    def batched(*arguments):
        rows = range(len(arguments[-1]))
        results = [function(*_map(lambda x, row=row: x[row], arguments)) for row in rows]
        return _map(lambda *values: np.stack(values), *results)

    return batched


tree = SimpleNamespace(map=_map)
random = SimpleNamespace(
    PRNGKey=int, split=lambda key, count: np.random.default_rng(key).integers(2**62, size=count)
)
settings = {}
config = SimpleNamespace(update=settings.__setitem__)
