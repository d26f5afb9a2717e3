"""A sample of `benchmarks.pairs`, and proof that its probe notices faults."""

import itertools

import pytest

from benchmarks.pairs import FEATURES, covering, is_allowed, measure

pytestmark = pytest.mark.slow


def choice(words):
    return {
        name: next(iter(levels.keys() & words.split()), "") for name, levels in FEATURES.items()
    }


def test_the_sweep_has_every_pair_that_is_not_refused():
    choices = covering(0)
    for first, second in itertools.combinations(FEATURES, 2):
        seen = {(one[first], one[second]) for one in choices}
        for left_out in set(itertools.product(FEATURES[first], FEATURES[second])) - seen:
            assert not is_allowed(dict(zip((first, second), left_out, strict=True)))


@pytest.mark.parametrize(
    "words",
    [
        "fast history demonstrations corrections hindsight priorities n-step network",
        "fast images demonstrations normalising repeat subclass",
    ],
)
def test_features_together_learn_the_known_actions_and_values(words):
    assert measure(choice(words)).is_right


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("fast history", ["env.history=null", "env.history_actions=false"]),
        ("fast demonstrations", ["demos.reward=last_step"]),
    ],
)
def test_the_probe_notices_a_fault(words, fault):
    assert not measure(choice(words), *fault).is_right
