"""Interquartile means with bootstrap intervals (Agarwal et al. 2021, arXiv:2108.13264)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
MAX_POINTS = 200


class Estimate(NamedTuple):
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Curve(NamedTuple):
    x: np.ndarray
    runs: np.ndarray  # how many stand behind each point
    estimate: Estimate


def estimate(values: np.ndarray) -> Estimate:
    """Over the first axis, with a 95% percentile interval. The same input gives the same result."""
    count = len(values)
    ordered, cut = np.sort(values, axis=0), count // 4
    # Sorted draws from sorted values are sorted, so a resample's IQM is one weighting of them,
    # the same for every column.
    draws = np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)))
    weights = np.zeros((RESAMPLES, count))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], draws[:, cut : count - cut]), 1)
    low, high = np.percentile(weights @ ordered / (count - 2 * cut), [2.5, 97.5], axis=0)
    return Estimate(ordered[cut : count - cut].mean(0), low, high)


def aggregate(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> Curve:
    """Each run is interpolated between its own records, and never continued beyond them."""
    begin = max(x[0] for x, _ in curves if x[0] <= min(x[-1] for x, _ in curves))
    grid = np.unique(np.concatenate([x[x >= begin] for x, _ in curves]))
    if len(grid) > MAX_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, MAX_POINTS).round().astype(int)]
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    present = ~np.isnan(values)
    columns = np.empty((3, len(grid)))
    for runs in np.unique(present, axis=1).T:
        where = (present == runs[:, None]).all(0)
        columns[:, where] = estimate(values[runs][:, where])
    return Curve(grid, present.sum(0), Estimate(*columns))
