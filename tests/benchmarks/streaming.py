"""Stores of every kind, clusters and slow links, against the loop and plain xarray."""

import shutil
import warnings
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

import labeledsim as ls
from labeledsim.io.stores.encoding import encode
from labeledsim.io.stores.zarr_writing import lay_out
from tests.benchmarks import loops
from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.server import serving
from tests.benchmarks.similarity import from_stores, ours_from_zarr, pair_in, write_pair

DELAY = 0.1


def by_xarray(x, path, **encoding):
    with warnings.catch_warnings(action="ignore"):
        x.compute().rename("response").to_zarr(path, encoding={"response": encoding})


def in_shards(x, path):
    by_xarray(x, path, chunks=(len(x), 1000), shards=(len(x), 20_000))


@contextmanager
def on_workers(n_workers, make, folder):
    from distributed import Client

    from tests.harness import local_cluster, worker_report

    with local_cluster(n_workers, "1GB") as cluster, Client(cluster) as client:
        client.run(lambda: ls.__name__)  # Importing is not what is timed.
        work, calls = make(folder), []

        def call():
            calls.append(None)
            return work()

        def remark():
            reports = client.run(worker_report).values()
            sent = sum(each["sent"] for each in reports) / len(calls)
            peak = max(each["peak"] for each in reports)
            return f"{sent / 1e6:.1f} MB between workers, {peak / 1e6:.0f} MB in one"

        call.remark = remark
        yield call


def loop_as_tasks(folder, n_parts=8):
    from dask import delayed

    def call():
        # New tasks each time, or the cluster may still hold the last result.
        grams = [
            [delayed(loops.gram)(path, part, n_parts) for part in range(n_parts)]
            for path in pair_in(folder)
        ]
        return delayed(loops.cka_of_grams)(*grams).compute()

    return call


def write_one(folder):
    x, _ = ls.datasets.power_law(500, 500_000, n_dims=10, noise=1)
    ls.save(x, folder / "x.zarr")


@contextmanager
def from_server(delay, folder):
    with serving(folder, delay) as url:
        x = ls.open(f"{url}/x.zarr")
        yield lambda: x.sim.participation_ratio().values


def write_archive(folder):
    x, _ = ls.datasets.power_law(100, 200)
    ls.save(x, folder / "0.zarr")
    for number in range(1, 200):
        shutil.copytree(folder / "0.zarr", folder / f"{number}.zarr")


@contextmanager
def opening(n_stores, delay, folder):
    with serving(folder, delay) as url:
        urls = [f"{url}/{number}.zarr" for number in range(n_stores)]
        yield lambda: ls.open(urls).sizes["neuron"] / n_stores


def write_without_chunks(folder):
    for n_neurons in (25_000_000, 2_500_000):
        x = xr.DataArray(da.zeros((10_000, n_neurons), dtype="f4", chunks=2048))
        layout = lay_out(encode(x.rename(dim_0="stimulus", dim_1="neuron")))
        for key, content in layout.files.items():
            (file := folder / f"{n_neurons}.zarr" / key).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def graph(n_neurons, folder):
    path = folder / f"{n_neurons}.zarr"

    def call():
        x = ls.open(path)
        tasks = dict(x.sim.participation_ratio(memory="16GB").__dask_graph__())
        call.remark = partial("{:,} tasks for {:,} chunks".format, len(tasks), x.data.npartitions)
        return len(tasks)

    return call


def write_trials(folder):
    x, _ = ls.datasets.power_law(200, 20_000, n_dims=10, n_trials=50, noise=1)
    x.isel(neuron=slice(10)).noise.fit().compute()  # Numba compiles now, and not in a timed call.
    ls.save(x, folder / "x.zarr")


def write_clips(folder):
    x, _ = ls.datasets.aligned_noise(4_000, family="poisson")
    x = x.astype(np.int16)
    x.isel(neuron=slice(50)).noise.subspaces(masks=False).compute()  # For Numba, as above.
    ls.save(xr.concat([x] * 4, "neuron"), folder / "x.zarr")


def noise(method, folder, **options):
    def call():
        result = getattr(ls.open(folder / "x.zarr").noise, method)(**options).compute()
        return [each.mean() for each in result.values() if each.dtype.kind == "f"]

    return call


def one_and_two_workers(title, make, prepare):
    contenders = [
        Contender("labeledsim", partial(on_workers, 2, make)),
        Contender("itself on one worker", partial(on_workers, 1, make)),
    ]
    return Case(f"{title}, on two workers", contenders, prepare)


CASES = {
    "trials": from_stores("Our Zarr, two of 120 × 40 trials × 60,000, int16", 120, 60_000, 40),
    "trials-xarray": from_stores(
        "`to_zarr`, two of 120 × 40 trials × 60,000, int16", 120, 60_000, 40, save=by_xarray
    ),
    "wide": from_stores("Our Zarr, two of 1,900 × 100,000", 1900, 100_000, None),
    "wide-xarray": from_stores(
        "`to_zarr`, two of 1,900 × 100,000", 1900, 100_000, None, save=by_xarray
    ),
    "tall": from_stores("Our Zarr, two of 100,000 × 1,000", 100_000, 1000, None),
    "sharded": from_stores(
        "Sharded Zarr, two of 500 × 200,000", 500, 200_000, None, save=in_shards
    ),
    "netcdf": from_stores("Our netCDF, two of 500 × 200,000", 500, 200_000, None, suffix=".nc"),
    "workers": Case(
        "Our Zarr, two of 500 × 500,000, on two workers",
        [
            Contender("labeledsim", partial(on_workers, 2, ours_from_zarr)),
            Contender("the loop as Dask tasks", partial(on_workers, 2, loop_as_tasks)),
        ],
        partial(write_pair, 500, 500_000, None),
    ),
    "delay": Case(
        "PR of 500 × 500,000 over HTTP, 100 ms a request",
        [
            Contender("labeledsim", partial(from_server, DELAY)),
            Contender("itself with no delay", partial(from_server, 0)),
        ],
        write_one,
    ),
    "opening": Case(
        "Opening 200 stores over HTTP, 100 ms a request",
        [
            Contender("labeledsim", partial(opening, 200, DELAY)),
            Contender("itself on 10 stores", partial(opening, 10, DELAY)),
            Contender("itself on one", partial(opening, 1, DELAY)),
            Contender("itself with no delay", partial(opening, 200, 0)),
        ],
        write_archive,
    ),
    "graph": Case(
        "Opening 1 TB, 10,000 × 25,000,000, and building the graph of its PR",
        [
            Contender("labeledsim", partial(graph, 25_000_000)),
            Contender("itself at a tenth", partial(graph, 2_500_000), same_value=False),
        ],
        write_without_chunks,
    ),
    "fit": one_and_two_workers(
        "`noise.fit` of 200 × 50 trials × 20,000 (800 MB)", partial(noise, "fit"), write_trials
    ),
    "subspaces": one_and_two_workers(
        "`noise.subspaces` of 16,000 neurons", partial(noise, "subspaces", masks=False), write_clips
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
