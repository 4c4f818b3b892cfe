"""Compare an archive of recordings with a model, and fit their noise, on a Dask cluster.

    python examples/cluster.py --out results
    python examples/cluster.py --out results --scheduler tcp://HOST:8786 \
        --recordings archive/*.zarr --model model.zarr

Without --scheduler it starts workers on this machine, and without stores it writes synthetic ones.
The workers must see the stores and the --out folder at the same paths as this script does.
"""

import argparse
from pathlib import Path

import dask
import xarray as xr
from distributed import Client

import labeledsim as ls


def write_archive(folder: Path, n_neurons: int) -> tuple[list[Path], Path]:
    """Write a model, and one store for each area, with the stimuli in an order of its own."""
    areas = dict.fromkeys(("V1", "V2", "V4", "IT"), n_neurons)
    recording, model, _ = ls.datasets.areas_and_layers(200, areas, n_trials=10, noise=0.5)
    paths = []
    for number, (area, x) in enumerate(recording.groupby("area")):
        paths.append(folder / f"{area}.zarr")
        ls.save(x.roll(stimulus=number, roll_coords=True), paths[-1], overwrite=True)
    ls.save(model, folder / "model.zarr", overwrite=True)
    return paths, folder / "model.zarr"


def analyse(recordings: list[Path], model: Path, out: Path) -> None:
    archive = xr.concat([ls.open(path) for path in recordings], "neuron", join="inner")
    layers = ls.open(model)
    print(archive.sim.plan(layers, by="area", by_other="layer"))

    # Results that are computed together share their reads.
    similarity, summary = dask.compute(
        archive.sim.compare(layers, by="area", by_other="layer"), archive.noise.summary()
    )
    print(similarity["ensd"].to_pandas().round(2))
    print(summary["reliability"].groupby("area").median().to_pandas().round(2))
    ls.save(similarity, out / "similarity.nc", overwrite=True)

    # A result for each neuron may be large: the workers write it, and it never comes here.
    ls.save(archive.noise.fit(n_draws=999), out / "fits.zarr", overwrite=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--scheduler", help="the address of a running scheduler")
    parser.add_argument("--recordings", type=Path, nargs="+", help="stores with trials and areas")
    parser.add_argument("--model", type=Path, help="a store with a layer coordinate")
    parser.add_argument("--quick", action="store_true", help="use few synthetic neurons")
    arguments = parser.parse_args()
    if bool(arguments.recordings) != bool(arguments.model):
        parser.error("give both --recordings and --model, or neither")

    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # The client comes first, so that plans see the memory and threads of its workers.
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local):
        stores = arguments.recordings, arguments.model
        if not arguments.model:
            stores = write_archive(arguments.out / "archive", 100 if arguments.quick else 10_000)
        analyse(*stores, arguments.out)


if __name__ == "__main__":
    main()
