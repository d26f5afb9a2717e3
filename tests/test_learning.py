"""One real task, learnt as users run it. `pytest benchmarks` has the others."""

import pytest

from offpolicy import train
from tests.helpers import CUDA


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_pendulum_is_learnt_with_a_collector_process(device):
    # A policy that has learnt nothing gets about -1,200.
    settings = ("train.stop_return=-300", "eval.every=1000", "eval.episodes=10", "compile=false")
    assert train("pendulum", f"device={device}", *settings).reason == "stop_return"
