import pytest
import torch

from learners.noise import Noise
from tests.helpers import CUDA

ROWS = 500


@pytest.fixture(params=["cpu", "hashed", CUDA])
def draw(request):
    def draw(seed, first, count, rows=ROWS):
        device = torch.device("cuda" if request.param == "cuda" else "cpu")
        noise = Noise(seed, 2, 6, 3, device, critics=4, drawn_critics=2)
        if request.param == "hashed":
            return noise.hashed(torch.arange(first, first + count), rows)
        return {name: values.cpu() for name, values in noise.draw(first, count, rows).items()}

    return draw


def test_an_update_gets_the_same_numbers_in_whichever_block_it_is(draw):
    whole, part, other = draw(7, 1, 5), draw(7, 3, 2), draw(1007, 1, 5)
    for name in ("noise", "shifts", "members"):
        assert whole[name][2:4].equal(part[name])
        assert not whole[name].equal(other[name])


def test_noise_is_normal_and_independent_and_shifts_are_uniform(draw):
    drawn = draw(2**32 - 1, 1, 20)
    noise = drawn["noise"].flatten(1)
    levels = torch.special.ndtr(noise.flatten().sort().values)
    # Kolmogorov and Smirnov's statistic, which a true sample exceeds once in a thousand.
    assert (levels - torch.linspace(0, 1, len(levels))).abs().max() < 1.95 / len(levels) ** 0.5
    shifted = torch.cat([noise, noise.roll(1, 1)])
    assert (shifted.corrcoef() - torch.eye(40)).abs().max() < 0.06
    values, counts = drawn["shifts"].unique(return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert counts.min() > 0.9 * counts.max()


def test_every_pair_of_different_critics_is_drawn_about_as_often(draw):
    pairs, counts = draw(3, 1, 2400, rows=1)["members"].unique(dim=0, return_counts=True)
    assert pairs.tolist() == [[i, j] for i in range(4) for j in range(4) if i != j]
    assert ((counts - 200) ** 2 / 200).sum() < 31.3  # chi-square's 99.9% point
