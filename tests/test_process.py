"""The library leaves the process as it found it."""

import gc
import logging
import os
import pickle
import random
import signal
import sys
import warnings
from copy import deepcopy
from importlib import import_module
from pathlib import Path

import dask
import numba
import numpy as np
import pytest
import scipy.special
import threadpoolctl
import xarray as xr
import zarr

from tests.processes import in_fresh_process

# What these do to a process when they are imported is their own affair.
LIBRARIES = ("dask.array", "distributed", "netCDF4", "scipy.stats")


def settings():
    found = {
        "threads": {
            pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()
        },
        "environment": dict(os.environ),
        "folder": Path.cwd(),
        "import path": list(sys.path),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), gc.isenabled()),
        "streams": (sys.stdout, sys.stderr, sys.excepthook, warnings.showwarning),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "random": (random.getstate(), pickle.dumps(np.random.get_state())),  # noqa: NPY002
        "errors": (np.geterr(), scipy.special.geterr()),
        "printing": np.get_printoptions(),
        "dask": deepcopy(dask.config.config),
        "callbacks": set(dask.callbacks.Callback.active),
        "xarray": dict(xr.get_options()),
        "zarr": deepcopy(zarr.config.config),
        "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = (
            *(torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
            *(torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled()),
            torch.get_rng_state().tolist(),
        )
    return found


def assert_no_trace(steps, *libraries):
    """Run a generator, and compare the settings each time that it yields a step's name."""
    for library in (*LIBRARIES, *libraries):
        import_module(library)
    xr.decode_cf(xr.Dataset())  # xarray adds a filter for a warning of its own.
    before = settings()
    for step in steps:
        after = settings()
        changed = {name: (was, after[name]) for name, was in before.items() if after[name] != was}
        assert not changed, f"{step} changed {changed}"


def ordinary_work(folder):
    import labeledsim as ls

    yield "importing"
    from tests.engine.calls import CALLS, small_pair

    with dask.config.set(num_workers=2):
        wide = ls.from_array(np.random.default_rng(0).standard_normal((400, 20_000), "f4"))
        for _ in range(10):
            wide.sim.cka(wide[:, :3000])
            wide.chunk(neuron=5000).sim.cka().compute()
    yield "products on several threads"
    eager, stored = [each.compute() for each in small_pair()], []
    for x, name in zip(eager, ("x.zarr", "y.nc"), strict=True):
        ls.save(x, Path(folder, name))
        stored.append(ls.open(Path(folder, name)).chunk(neuron=16))
        yield f"saving and opening {name}"
    for name, call in CALLS.items():
        call(*eager), call(*stored).compute()
        yield name


def work_with_torch(folder):
    import torch

    import labeledsim as ls

    with torch.random.fork_rng():
        model, images = torch.nn.Sequential(torch.nn.Linear(5, 4)), torch.randn(12, 5)
    x = ls.capture(model, [images], Path(folder, "layers.zarr"), ["0"])
    yield "capture"
    x.sim.cka(device="cpu").compute(), x.compute().sim.cka(device="cpu")
    yield "device="


def check_ordinary_work(folder):
    assert_no_trace(ordinary_work(folder))


def check_work_with_torch(folder):
    assert_no_trace(work_with_torch(folder), "torch")


@pytest.mark.slow
def test_no_setting_is_changed_by_importing_saving_or_any_method(tmp_path):
    in_fresh_process(check_ordinary_work, str(tmp_path))


def test_no_setting_of_torch_is_changed(tmp_path):
    pytest.importorskip("torch")
    in_fresh_process(check_work_with_torch, str(tmp_path))
