import time
from types import SimpleNamespace

import pytest

from labeledsim.io import chunk_files, versions


@pytest.fixture(params=[60, -60], ids=["server behind", "server ahead"])
def other_clock(request, monkeypatch):
    """Treat every store as large, and let the library's clock differ from the server's."""
    monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", 0)
    clock = SimpleNamespace(
        time_ns=lambda: time.time_ns() + request.param * 10**9, sleep=time.sleep
    )
    monkeypatch.setattr(versions, "time", clock)
