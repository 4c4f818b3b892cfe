import json
import os
from math import inf
from pathlib import Path
from unittest.mock import patch

import dask
import pytest
import xarray as xr
from distributed import Client
from hypothesis import HealthCheck, Phase, settings

from tests.harness import local_cluster

settings.register_profile(
    "quick",
    max_examples=50,
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=150, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings, which are not ours to distribute."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("LABELEDSIM_DATA", default))
    if not folder.is_dir():
        pytest.skip("the real recordings are absent; set LABELEDSIM_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def recording(data):
    return lambda name: xr.load_dataarray(data / f"{name}.nc")


@pytest.fixture(scope="session")
def expected(data):
    return json.loads((data / "expected.json").read_text())


@pytest.fixture(scope="session")
def _cluster():
    # It is idle for most of the session, and watching itself would take a tenth of a core.
    quiet = {
        "distributed.admin.system-monitor.interval": "5s",
        "distributed.admin.tick.interval": "1s",
        "distributed.worker.memory.monitor-interval": "1s",
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(quiet), local_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    with Client(_cluster) as client:
        yield client


@pytest.fixture(scope="session")
def s3_endpoint():
    """The address of an S3 server of our own."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def _any_signal():
    """Give a value however little signal it rests on, so that tiny data can check the sums."""
    with (
        patch.multiple("labeledsim.kernels.measures.formulas", _FEWEST_ERRORS=0, _FARTHEST=inf),
        patch("labeledsim.kernels.measures.errors.doubts._FEWEST_UNITS", 0),
    ):
        yield


@pytest.fixture(autouse=True, scope="session")
def _two_threads():
    """Plans depend on the number of threads, so make it the same on every machine."""
    with dask.config.set(num_workers=2):
        yield
