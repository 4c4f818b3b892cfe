"""The same results on worker processes, from graphs that are cheap to send and to schedule."""

import pickle
import sys
from collections import Counter
from functools import partial

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.sizeof import sizeof
from dask.utils import key_split
from distributed import Client

import labeledsim as ls
from labeledsim.accessors import NoiseAccessor, SimAccessor
from tests import oracles
from tests.engine.calls import CALLS, small_pair
from tests.harness import ROUTES, KillOnce, forced, local_cluster, worker_report


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    x, y = small_pair()
    for name, each in {"x.zarr": x, "y.nc": y[::-1]}.items():
        ls.save(each, folder / name)
    return [ls.open(folder / name).chunk(stimulus=25, neuron=16) for name in ("x.zarr", "y.nc")]


def test_every_method_is_listed():
    methods = {
        f"{name}.{method}"
        for name, accessor in {"sim": SimAccessor, "noise": NoiseAccessor}.items()
        for method in vars(accessor)
        if not method.startswith("_")
    }
    assert methods == {*CALLS, "sim.plan"}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_workers_give_what_threads_do(name, stores, client):
    with dask.config.set(scheduler="threads"):
        expected = CALLS[name](*stores).compute()
    found = CALLS[name](*stores).compute()
    xr.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("route", ROUTES)
def test_workers_follow_each_route(route, stores, client):
    x, y = stores
    expected = oracles.measures(x.mean("trial").compute(), y[::-1].mean("trial").compute())
    with forced(route, rounds=2):
        oracles.assert_measures(x.sim.compare(y).compute(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        *map(CALLS.get, ["sim.compare", "sim.cka_denoised", "noise.coupling"]),
        lambda x, y: x.sim.compare(y, probes=32),
    ],
)
def test_the_scheduler_is_told_how_large_partial_results_are(call):
    x, y, _ = ls.datasets.shared_dimensions(500, 500, n_trials=4, noise=1)
    x, told = x.assign_coords(area=("neuron", np.arange(500) % 2)).chunk(trial=2), {}

    def note(key, result, *_):
        if (size := len(pickle.dumps(result))) > 100_000:
            told[key] = sizeof(result) / size

    with Callback(posttask=note):
        call(x, y).compute(optimize_graph=False)
    assert len(told) > 3
    assert min(told.values()) > 0.5


def unread(shape, chunks, dims=("stimulus", "neuron"), seed=0):
    """An array that fails if it is read, with its stimuli in an order of its own."""
    data = da.map_blocks(
        lambda: pytest.fail("read"),
        chunks=da.core.normalize_chunks(chunks, shape),
        meta=np.empty((0,) * len(shape), "f4"),
        name=f"unread-{seed}",
    )
    labels = [f"image {at}" for at in np.random.default_rng(seed).permutation(shape[0])]
    return xr.DataArray(data, {"stimulus": labels}, dims)


def weight(result):
    return len(cloudpickle.dumps(dict(result.__dask_graph__())))


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: x.sim.compare(y, memory="8GB"),
        lambda x, y: x.sim.compare(y[100:], join="inner", memory="8GB"),
        lambda x, y: x.sim.cka_denoised(y, memory="16GB"),
        lambda x, y: x.sim.compare(y, memory="1GB"),
    ],
)
def test_a_graph_carries_the_order_of_the_stimuli_once(call):
    x, y = (unread((5000, 200_000), (-1, 500), seed=seed) for seed in (1, 2))
    shuffled, ordered = (
        weight(call(x, other)) for other in (y, y.assign_coords(stimulus=x["stimulus"]))
    )
    assert shuffled < 1.2 * ordered + 20 * 8 * 5000


def test_a_graph_carries_at_most_a_byte_or_two_for_each_neuron():
    x = unread((100, 40, 100_000), (-1, 10, 5000), ("stimulus", "channel", "place"))
    x["area"] = "place", np.random.default_rng(0).integers(0, 5, 100_000)
    feature = ("channel", "place")
    assert weight(x.sim.cka(feature=feature)) < 2_000_000
    assert weight(x.sim.cka(feature=feature, by="area")) < 2_000_000 + 40 * 100_000


def test_an_array_in_memory_is_sent_once_however_many_the_passes():
    x, y = oracles.population(60, 5000).expand_dims(trial=2).copy(), unread((60, 100), 50)
    with forced("stimulus tiles", tiles=3):
        result = x.sim.compare(y.assign_coords(stimulus=x["stimulus"]))
    assert weight(result) < 1.2 * x.nbytes


def test_only_one_task_holds_a_covariate():
    x = unread((500, 100, 2000), (-1, -1, 20), ("stimulus", "trial", "neuron"))
    v = x.isel(neuron=0).copy(data=np.zeros((500, 100)))
    tasks = x.noise.covariate(v).__dask_graph__().values()
    assert sum(len(cloudpickle.dumps(task)) > v.nbytes for task in tasks) == 1


@pytest.mark.slow
def test_a_terabyte_takes_a_few_tasks_a_chunk_and_sums_them_in_pairs():
    counts = []
    for n_neurons in (2_500_000, 25_000_000):
        x = unread((10_000, n_neurons), (-1, 2500))
        tasks = dict(x.sim.participation_ratio(memory="16GB").data.dask)
        counts.append(len(tasks) / x.data.npartitions)
    sums = [task for key, task in tasks.items() if key_split(key) == "add"]
    assert Counter(len(task.dependencies) for task in sums).keys() == {2}
    assert len(sums) > 1000
    assert counts[1] <= 1.02 * counts[0] < 5


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_small_workers_stream_more_than_they_hold_without_spilling():
    x = ls.datasets.power_law(100, 10, n_trials=20, noise=1, dtype=float)[0].compute()
    blocks = da.map_blocks(
        partial(np.tile, x.values, 100),
        chunks=((100,), (20,), (1000,) * 130),
        meta=np.empty((0, 0, 0)),
    )
    wide = xr.DataArray(blocks, x.coords, x.dims)
    assert wide.nbytes > 2e9
    with local_cluster(memory_limit="1GB") as cluster, Client(cluster) as client:
        before = client.run(worker_report)
        ratio, snr = dask.compute(wide.sim.participation_ratio(), wide.noise.summary()["snr"])
        for address, after in client.run(worker_report).items():
            assert after["pid"] == before[address]["pid"]
            assert after["spilled"] == 0
            assert after["peak"] < 7e8
    np.testing.assert_allclose(ratio, x.sim.participation_ratio(), 1e-10)
    np.testing.assert_allclose(snr[-10:], x.noise.summary()["snr"])


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(tmp_path):
    x, y, _ = ls.datasets.shared_dimensions(60, 640, n_trials=6, noise=1, dtype=float)
    x, y = x.chunk(neuron=20), y.chunk(neuron=20)
    with local_cluster() as cluster, Client(cluster) as client:
        for name in ("sim.compare", "noise.summary"):
            with forced("stimulus", blocks=16):
                result = CALLS[name](x, y)
            client.wait_for_workers(2)
            client.register_plugin(KillOnce(tmp_path / name, 20), name="killer")
            xr.testing.assert_identical(result.compute(), result.compute(scheduler="threads"))
            assert (tmp_path / name).exists()
