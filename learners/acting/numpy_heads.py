"""What `act` of each distribution computes, in NumPy, since collectors do not load torch."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from learners.interface import IMPOSSIBLE, LOG_STD_RANGE, Head, Spaces

NumpyHead: TypeAlias = Callable[[np.ndarray, np.ndarray | None], np.ndarray]

_erf = np.vectorize(math.erf, otypes=[float])


def head_for(spaces: Spaces, head: Head, exploration_noise: float) -> NumpyHead:
    if spaces.discrete:
        return _categorical
    if spaces.choices:
        return partial(_mixed, np.array(spaces.choices))
    return partial(_deterministic, exploration_noise) if head == "deterministic" else _gaussian


def _categorical(outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    return (outputs if noise is None else outputs + noise).argmax(-1)


def _deterministic(spread: float, outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    actions = np.tanh(outputs)
    return actions if noise is None else (actions + spread * noise).clip(-1.0, 1.0)


def _gaussian(outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    dim = outputs.shape[1] // 2
    if noise is None:
        return np.tanh(outputs[:, :dim])
    return np.tanh(outputs[:, :dim] + np.exp(outputs[:, dim:].clip(*LOG_STD_RANGE)) * noise)


def _mixed(choices: np.ndarray, outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    counts = choices[choices > 0]
    dim = len(choices) - len(counts)
    logits = outputs[:, 2 * dim :].reshape(len(outputs), len(counts), -1)
    logits = np.where(np.arange(logits.shape[2]) < counts[:, None], logits, IMPOSSIBLE)
    if noise is None:
        indices = logits.argmax(-1)
    else:
        sums = np.exp(logits - logits.max(-1, keepdims=True)).cumsum(-1)
        share = (1 + _erf(noise[:, dim:, None] / math.sqrt(2))) / 2
        indices, noise = (sums < share * sums[..., -1:]).sum(-1), noise[:, :dim]
    actions = np.empty((len(outputs), len(choices)), np.float32)
    actions[:, choices == 0] = _gaussian(outputs[:, : 2 * dim], noise)
    actions[:, choices > 0] = 2 * indices / np.maximum(counts - 1, 1) - 1
    return actions
