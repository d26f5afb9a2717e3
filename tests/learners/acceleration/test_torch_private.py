import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from learners.acceleration import torch_private

# The reference tests again, on a torch in which one kernel is gone, and the others have changed.
WITH_ANOTHER_TORCH = """
import torch

del torch._foreach_copy_
torch._foreach_lerp_ = lambda starts, ends, weights: None
torch._fused_adam_ = lambda parameters: None

from learners.acceleration import torch_private as private
from tests.learners import test_updates as updates

assert private.adam_step is private.plain_adam
assert (private.lerp_all, private.copy_all) == (private.plain_lerp, private.plain_copy)
for algo in updates.ALGORITHMS:
    updates.check_against_reference(updates.make_learner(algo, **updates.SETTINGS))
"""


def test_this_torch_has_the_fused_kernels():
    kernels = (torch_private.adam_step, torch_private.lerp_all, torch_private.copy_all)
    assert not [kernel for kernel in kernels if kernel.__name__.startswith("plain")]


@pytest.mark.slow
def test_updates_stay_right_without_them():
    assert subprocess.run([sys.executable, "-c", WITH_ANOTHER_TORCH]).returncode == 0


def test_bf16_is_detected_alike_without_torchs_help(monkeypatch):
    expected = torch_private.cpu_has_bf16()
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert torch_private.cpu_has_bf16() == expected
    monkeypatch.setattr(Path, "read_text", lambda path: "flags : avx2 avx512_bf16")
    assert torch_private.cpu_has_bf16()


def test_no_other_module_uses_a_private_interface():
    root = Path(torch_private.__file__).parents[2]
    private = re.compile(r"torch(\.\w+)*\.(_[a-zA-Z]|experimental)")
    sources = [
        path
        for name in ("learners", "collectors", "offpolicy")
        for path in (root / name).rglob("*.py")
    ]
    assert [path.name for path in sources if private.search(path.read_text())] == [
        "torch_private.py"
    ]
