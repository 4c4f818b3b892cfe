import threading

import pytest

from labeledsim.io import concurrency
from labeledsim.io.concurrency import concurrently


@pytest.fixture(autouse=True)
def _three_spare_threads(monkeypatch):
    monkeypatch.setattr(concurrency, "_spare_threads", threading.BoundedSemaphore(3))


def test_nested_requests_share_the_spare_threads():
    lock, busy, counts = threading.Lock(), set(), []

    def request(number):
        with lock:
            busy.add(number)
            counts.append(len(busy))
        threading.Event().wait(0.002)
        busy.remove(number)
        return number

    rows = [list(range(start, start + 8)) for start in range(0, 64, 8)]
    assert concurrently(lambda row: concurrently(request, row), rows) == rows
    assert 1 < max(counts) <= 4


def test_a_failure_stops_the_rest_and_frees_the_threads():
    started, together = [], threading.Barrier(4, timeout=30)

    def failing(number):
        started.append(number)
        together.wait()
        raise OSError(f"number {number}")

    with pytest.raises(OSError, match="number 0"):
        concurrently(failing, range(100))
    assert len(started) == 4
    assert sorted(concurrently(lambda _: together.wait(), range(4))) == [0, 1, 2, 3]
