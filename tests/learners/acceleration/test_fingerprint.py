import importlib
import sys
from pathlib import Path

import pytest

from learners.acceleration import cache
from learners.acceleration.fingerprint import fingerprint
from tests.helpers import wait_until
from tests.learners.common import make_batch, make_block, make_learner, plan_with

pytestmark = pytest.mark.slow
NETWORK = """
import torch
import my_helper

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(my_helper.prepare(x))
"""


@pytest.fixture
def with_helper(monkeypatch):
    """Builds a learner whose network, in a file that never changes, calls the given expression."""
    Path("my_network.py").write_text(NETWORK)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def build(expression, **settings):
        Path("my_helper.py").write_text(f"import torch\nprepare = lambda x: {expression}\n")
        for name in ("my_network", "my_helper"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return make_learner("sac", network="my_network:Net", **settings)

    return build


def test_any_edit_that_changes_the_step_changes_its_place_in_the_cache(with_helper):
    def entry(expression, **settings):
        learner = with_helper(expression, **settings)
        batch = learner.with_noise(make_batch(learner))
        return cache.entry_for(learner, batch, False, fingerprint(learner, batch))

    edits = ("2 * x", "3 * x", "x * torch.tensor([2.0])", "x * torch.tensor([3.0])")
    entries = list(map(entry, edits))
    assert len(set(entries)) == len(edits)
    assert entry("2 * x  # a comment", seed=5, lr=0.1) == entries[0]


def test_an_edit_after_the_import_is_not_compiled_in_the_old_ones_place(with_helper):
    learner, warnings = with_helper("2 * x"), []
    Path("my_helper.py").write_text("prepare = lambda x: 2.001 * x")
    runner = learner.accelerate(make_block(learner, 1), plan_with(warn=warnings.append))
    wait_until(lambda: not runner.poll())
    assert not runner.compiled
    assert "has changed since the run imported it" in warnings[0]
