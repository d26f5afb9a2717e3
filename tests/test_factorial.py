"""The arithmetic behind the ablation of `strong` in docs/results.md."""

from itertools import combinations

import numpy as np
import pytest

from benchmarks.factorial import DESIGN, TASKS, effects

KEPT = DESIGN > 0
RUNS, PARTS = DESIGN.shape


def test_each_part_is_credited_with_what_it_adds():
    gains = np.random.default_rng(0).normal(size=(PARTS, len(TASKS)))
    found, margin = effects(5 + KEPT @ gains)
    assert found == pytest.approx(gains)
    assert margin == pytest.approx(0)


def test_an_interaction_of_two_parts_is_credited_to_none_and_widens_the_interval():
    for first, second in combinations(DESIGN.T, 2):
        found, margin = effects(np.tile(first * second, (len(TASKS), 1)).T)
        assert not found.any()
        assert margin > 0


def test_the_interval_holds_the_true_effect_95_times_in_100():
    noise = np.random.default_rng(0).normal(size=(4000, RUNS, len(TASKS)))
    held = [abs(found.mean(1)) < margin for found, margin in map(effects, noise)]
    assert np.mean(held) == pytest.approx(0.95, abs=0.005)
