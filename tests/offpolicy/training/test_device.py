import subprocess
import sys

import pytest

# Each switch leaves its mark on the whole process.
SCRIPT = """
import sys, torch
from offpolicy.training.device import tf32

matmul = torch.backends.cuda.matmul
with tf32():
    assert matmul.allow_tf32
assert not matmul.allow_tf32

matmul.fp32_precision = "tf32"
torch.backends.mkldnn.matmul.fp32_precision = "bf16"
try:
    torch.get_float32_matmul_precision()
except RuntimeError:
    with tf32():
        assert matmul.fp32_precision == "tf32"
else:
    sys.exit("torch no longer objects to mixing the switches")
"""


@pytest.mark.slow
def test_tf32_is_turned_on_whichever_switch_the_program_has_used():
    assert subprocess.run([sys.executable, "-c", SCRIPT]).returncode == 0
