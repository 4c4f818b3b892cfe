"""A save that fails while another of its tasks is still running."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import dask
import dask.array as da
import numpy as np
import xarray as xr


@contextmanager
def failing_early():
    """Give a lazy Dataset with a task that fails, and one that finishes after the block."""
    started, released = Event(), Event()

    def slow():
        started.set()
        assert released.wait(60)
        return np.full((2, 2), -1.0)

    def failing():
        assert started.wait(60)
        raise ZeroDivisionError

    def variable(task):
        return ("stimulus", "neuron"), da.from_delayed(dask.delayed(task)(), (2, 2), float)

    with ThreadPoolExecutor(4) as pool, dask.config.set(pool=pool):
        try:
            yield xr.Dataset({"a": variable(slow), "b": variable(failing)})
        finally:
            released.set()
