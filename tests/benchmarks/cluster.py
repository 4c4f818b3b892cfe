"""8 GB on workers of 1 GB, with and without one being killed."""

import argparse
import tempfile
import time
from pathlib import Path

import xarray as xr
from distributed import Client

import labeledsim as ls
from tests.harness import KillOnce, local_cluster, worker_report


def comparison(folder):
    if not (folder / "y.zarr").exists():
        *pair, _ = ls.datasets.shared_dimensions(1000, 1_000_000, noise=1)
        for name, x in zip("xy", pair, strict=True):
            ls.save(x, folder / f"{name}.zarr")
    return lambda: ls.open(folder / "x.zarr").sim.compare(ls.open(folder / "y.zarr"))


def noise_fit(folder):
    if not (folder / "n.zarr").exists():
        x, _ = ls.datasets.power_law(200, 200_000, n_dims=10, n_trials=50, noise=1)
        ls.save(x, folder / "n.zarr")
    return lambda: ls.open(folder / "n.zarr").noise.fit()


def on_workers(title, call, n_workers, flag=None):
    with local_cluster(n_workers, "1GB") as cluster, Client(cluster) as client:
        client.run(lambda: ls.__name__)  # Importing is not what is timed.
        before = {each["pid"] for each in client.run(worker_report).values()}
        start, lazy = time.perf_counter(), call()
        if flag:
            # Each of two workers runs about half of the tasks, so this is half-way.
            client.register_plugin(KillOnce(flag, len(lazy.__dask_graph__()) // 4))
        result = lazy.compute()
        seconds = time.perf_counter() - start
        reports = client.run(worker_report).values()
    assert not flag or flag.exists(), "No worker was killed."
    print(
        f"| {title} | {n_workers}{', one killed' * bool(flag)} | {seconds:.1f} s "
        f"| {max(each['peak'] for each in reports) / 1e6:.0f} MB "
        f"| {sum(each['spilled'] for each in reports):.0f} "
        f"| {len(before - {each['pid'] for each in reports})} "
        f"| {sum(each['sent'] for each in reports) / 1e9:.1f} GB |",
        flush=True,
    )
    return result


def main():
    work = {"compare": comparison, "fit": noise_fit}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(work))
    parser.add_argument("--folder", type=Path, help="where to keep the 16 GB of stores")
    arguments = parser.parse_args()
    print("| Work | Workers | Time | Peak of a worker | Spilled | Restarts | Sent between them |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in work.keys() & arguments.cases:
            call = work[name](arguments.folder or Path(scratch))
            one, two = on_workers(name, call, 1), on_workers(name, call, 2)
            xr.testing.assert_allclose(one, two, rtol=1e-6)
            xr.testing.assert_identical(on_workers(name, call, 2, Path(scratch, name)), two)


if __name__ == "__main__":
    main()
