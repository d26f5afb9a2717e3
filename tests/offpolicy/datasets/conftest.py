import pytest

from offpolicy.datasets import interface


@pytest.fixture(autouse=True, params=[8, 1 << 22], ids=["small pieces", "one piece"])
def piece_bytes(request, monkeypatch):
    monkeypatch.setattr(interface, "PIECE_BYTES", request.param)
