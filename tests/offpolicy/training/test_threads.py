import pytest

from offpolicy.training.threads import free_threads


@pytest.mark.parametrize(
    ("cores", "cpus", "own", "foreign", "threads"),
    [(2, 2, 0.05, 0, 2), (2, 2, 1, 0, 1), (2, 2, 0, 1, 1), (4, 64, 2, 30, 2), (2, 2, 2, 2, 1)],
)
def test_only_busy_processes_are_charged_a_core(cores, cpus, own, foreign, threads):
    assert free_threads(cores, cpus, own, foreign) == threads
