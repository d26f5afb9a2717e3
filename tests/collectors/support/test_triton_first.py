import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.envs import Counter
from tests.helpers import small_run

RENDERS_FIRST = """
import mujoco, sys
from collectors.support.triton_first import import_triton
context = mujoco.GLContext(8, 8)
import_triton()
print(sys.modules["triton"].FLAGS - sys.getdlopenflags())
"""


@pytest.fixture
def triton(monkeypatch, tmp_path):
    Path(tmp_path, "triton.py").write_text("import sys\nFLAGS = sys.getdlopenflags()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    yield tmp_path
    sys.modules.pop("triton", None)


def test_it_is_imported_before_an_env_that_may_render(triton):
    seen = []

    def make_env():
        seen.append("triton" in sys.modules)
        return Counter()

    small_run("train.total_steps=5", make_env=make_env)
    assert seen[0]


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("EGL_mesa"), reason="no Mesa")
def test_after_mesa_it_is_bound_to_its_own_symbols(triton):
    variables = os.environ | {"MUJOCO_GL": "egl", "LIBGL_ALWAYS_SOFTWARE": "1"}
    words = [sys.executable, "-c", RENDERS_FIRST]
    assert int(subprocess.check_output(words, cwd=triton, env=variables)) == os.RTLD_DEEPBIND
