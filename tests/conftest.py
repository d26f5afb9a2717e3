import gc
import os
import signal
from importlib.util import find_spec

import psutil
import pytest
import torch

from collectors.support.signals import STOP_SIGNALS
from tests.helpers import ROOT

if find_spec("hypothesis"):  # the CUDA tests need only pytest
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")
torch.set_num_threads(1)
# `nohup` and a shell's `&` hand these down ignored, and the runs under test would respect that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    thorough = set((ROOT / "tests" / "thorough.txt").read_text().splitlines())
    for item in items:
        if item.nodeid in thorough:
            item.add_marker("slow")
            item.add_marker("thorough")


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    os.environ["OFFPOLICY_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = str(ROOT)


@pytest.fixture(autouse=True)
def few_objects_to_collect():
    """Each run ends with a collection, which would otherwise walk all that has been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def own_signal_handlers():
    """The command line, called in this process, keeps its handlers to the end."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture(params=["memfd", "temporary file"])
def each_kind_of_memory(request, monkeypatch, tmp_path):
    """Also runs the fallback that macOS takes."""
    if request.param == "temporary file":
        monkeypatch.setattr("offpolicy.shared.segment.HAS_MEMFD", False)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        monkeypatch.delattr("os.posix_fallocate", raising=False)


@pytest.fixture
def nothing_stays_behind():
    def state():
        return psutil.Process().children(recursive=True), signal.getsignal(signal.SIGINT)

    before = state()
    yield
    assert state() == before
