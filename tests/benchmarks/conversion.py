"""Convert 4 GB of netCDF to Zarr, and read archives: ``python -m tests.benchmarks.conversion``."""

import os
import shutil
from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

RECORDINGS, STIMULI, TRIALS = 200, 1000, 8


def write_netcdf(shape, layout, folder):
    import netCDF4

    n_rows, n_columns = shape
    block = np.random.default_rng(0).random((2**24 // n_columns, n_columns), np.float32)
    with netCDF4.Dataset(folder / "x.nc", "w") as file:
        dims = [
            file.createDimension(*each) for each in zip(("stimulus", "neuron"), shape, strict=True)
        ]
        variable = file.createVariable("response", "f4", dims, fill_value=False, **layout)
        for start in range(0, n_rows, len(block)):
            variable[start : start + len(block)] = block[: n_rows - start]
    os.sync()  # The first contender would otherwise share the disk with this file.


def converting(convert):
    def make(folder):
        import xarray as xr

        import labeledsim  # noqa: F401

        def call():
            convert(folder / "x.nc", folder / "x.zarr")
            with xr.open_zarr(folder / "x.zarr", consolidated=False) as store:
                corner = store["response"][-3:, -3:].values
            shutil.rmtree(folder / "x.zarr")
            return corner

        return call

    return make


def with_labeledsim(source, target):
    import labeledsim as ls

    ls.save(ls.open(source), target)


def with_xarray(source, target):
    import xarray as xr

    with xr.open_dataset(source, chunks="auto") as dataset:
        dataset.drop_encoding().to_zarr(target, consolidated=False)


def conversion(title, shape, **layout):
    contenders = [
        Contender("labeledsim", converting(with_labeledsim)),
        Contender("xarray's `to_zarr`", converting(with_xarray)),
    ]
    return Case(
        f"4 GB of netCDF to Zarr, {title}", contenders, partial(write_netcdf, shape, layout)
    )


def write_archive(folder):
    import labeledsim as ls

    rng = np.random.default_rng(0)
    edges = np.cumsum([0, *rng.integers(100, 500, RECORDINGS)])
    whole = ls.from_array(
        rng.integers(0, 8, (STIMULI, TRIALS, edges[-1]), np.uint8).astype(np.int16),
        ("stimulus", "trial", "neuron"),
        stimulus=[f"image{number}" for number in range(STIMULI)],
    )
    ls.save(whole, folder / "whole.zarr")
    for at in range(RECORDINGS):
        part = whole[..., edges[at] : edges[at + 1]]
        ls.save(part[rng.permutation(STIMULI)], folder / f"day{at}.zarr")


def reading(way, *, with_opening):
    def make(folder):
        import xarray as xr

        import labeledsim as ls

        paths = sorted(folder.glob("day*.zarr"))
        opened = {
            "list": lambda: ls.open(paths),
            "concat": lambda: xr.concat(list(map(ls.open, paths)), "neuron", join="outer"),
            "one": lambda: ls.open(folder / "whole.zarr"),
        }[way]
        x = opened()
        return lambda: (opened() if with_opening else x).sim.participation_ratio().values

    return make


def archive(title, **options):
    names = {"list": "labeledsim", "concat": "`xr.concat` of `ls.open`", "one": "One store"}
    contenders = [Contender(name, reading(way, **options)) for way, name in names.items()]
    return Case(f"Participation ratio of 200 stores, {title}", contenders, write_archive)


WIDE, TALL = (2000, 500_000), (1_000_000, 1000)
CASES = {
    "wide": conversion("2,000 × 500,000, contiguous", WIDE, contiguous=True),
    "wide-rows": conversion("2,000 × 500,000, a row a chunk", WIDE, chunksizes=(1, WIDE[1])),
    "tall": conversion("1,000,000 × 1,000, contiguous", TALL, contiguous=True),
    "archive": archive("once open", with_opening=False),
    "archive-open": archive("with opening", with_opening=True),
}

if __name__ == "__main__":
    main("tests.benchmarks.conversion", CASES)
