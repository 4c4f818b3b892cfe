import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _serial_oracles():
    """Threads make scikit-learn's many tiny fits several times slower."""
    with threadpool_limits(1):
        yield
