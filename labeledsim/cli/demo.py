"""A first run, which needs no data."""

from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr
from dask.utils import format_bytes

from labeledsim import datasets, sim
from labeledsim.cli.running import running
from labeledsim.cli.terminal import show
from labeledsim.io import stores


def demo() -> None:
    """Compare a synthetic recording with a model's layers, streaming both from Zarr."""
    areas = {"V1": 8000, "V2": 6000, "V4": 4000, "IT": 2000}
    layers = {"conv1": 40_000, "conv2": 30_000, "conv3": 20_000, "fc": 10_000}
    recording, model, truth = datasets.areas_and_layers(600, areas, layers, n_trials=4, noise=0.05)
    with TemporaryDirectory() as folder, running(None):
        opened = []
        for name, x in {"recording.zarr": recording, "model.zarr": model}.items():
            show(f"Writing {name}: {dict(x.sizes)}, {format_bytes(x.nbytes)}")
            stores.save(x, Path(folder, name))
            opened.append(stores.open(Path(folder, name)))
        show(f"Comparing: {sim.plan(*opened, by='area', by_other='layer')}")
        found = sim.ensd(*opened, by="area", by_other="layer").compute()
    table = xr.concat([found, truth["ensd"]], xr.Variable("ENSD", ["measured", "true"]))
    show(table.to_series().unstack(["ENSD", "layer"], sort=False).to_string(float_format="%.2f"))
