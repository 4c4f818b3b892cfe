"""A task reads a run of chunks for itself, and other inputs keep what Dask knows of them."""

import threading
import tracemalloc
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.utils import key_split

import labeledsim as ls
from labeledsim.engine import Form, analyse
from labeledsim.io.lazy import Stored, lazily
from labeledsim.model.comparison import describe
from labeledsim.model.options import PairOptions, with_defaults
from tests import oracles
from tests.harness import Reads, forced, worker_report


def opened(array, shape, chunk, **options):
    stored = Stored(partial(nullcontext, array), shape, np.dtype("f4"), **options)
    return xr.DataArray(lazily(stored, chunk), dims=("stimulus", "neuron"))


def test_a_terabyte_in_small_chunks_takes_few_tasks():
    x = opened(None, (10_000, 25_000_000), (2000, 1024))
    assert x.data.npartitions > 120_000
    assert len(dict(x.sim.participation_ratio(memory="16GB").data.dask)) < 3000


@pytest.mark.slow
@pytest.mark.parametrize(
    "call", [lambda x: x.sim.cka(x[..., :5].compute()), lambda x: x.noise.summary()["snr"]]
)
def test_no_chunk_of_a_store_crosses_between_workers(call, client, tmp_path):
    x, _ = ls.datasets.power_law(20, 100_000, n_dims=10, n_trials=10, noise=1)
    ls.save(x.compute(scheduler="threads"), tmp_path / "x.zarr")
    result = call(ls.open(tmp_path / "x.zarr"))
    assert "open" not in map(key_split, result.data.dask)

    def sent():
        return sum(each["sent"] for each in client.run(worker_report).values())

    before, found = sent(), result.compute()
    assert sent() - before < 0.03 * x.nbytes
    np.testing.assert_allclose(found, call(x).compute(scheduler="threads"), 1e-4, 1e-6)


class SlowLink:
    """Answers nothing until ``at_once`` requests are waiting."""

    def __init__(self, at_once):
        self.at_once, self.requests, self.busy = at_once, [], threading.Event()

    def __getitem__(self, box):
        self.requests.append(box)
        if len(self.requests) >= self.at_once:
            self.busy.set()
        assert self.busy.wait(20), "Too few requests were made at once."
        return np.random.default_rng(box[1].start).random((40, 5000), "f4")


def test_chunks_are_fetched_ahead_over_a_network():
    shape, chunk = (40, 160_000), (40, 5000)
    with dask.config.set(scheduler="sync"):
        found = opened(SlowLink(4), shape, chunk, remote=True).sim.participation_ratio().compute()
    values = opened(SlowLink(1), shape, chunk).compute()
    np.testing.assert_allclose(found, oracles.measures(values, values)["pr"], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("memory", [20_000_000, 100_000_000])
def test_fetching_ahead_stays_within_memory(memory):
    x = opened(SlowLink(1), (40, 2_000_000), (40, 5000), remote=True)
    result = x.sim.participation_ratio(memory=memory)
    assert "open" not in map(key_split, result.data.dask)
    tracemalloc.start()
    try:
        result.compute()
        assert tracemalloc.get_traced_memory()[1] <= x.sim.plan(memory=memory).peak_memory <= memory
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("time_first", [True, False])
def test_thousands_of_groups_take_one_pass_and_little_memory(time_first):
    rng, reads = np.random.default_rng(0), Reads()
    x = xr.DataArray(rng.random((3000, 50, 40), "f4"), dims=("time", "stimulus", "neuron"))
    x = x if time_first else x.transpose(..., "time")
    y, lazy = ls.from_array(rng.random((50, 40), "f4")), reads.of(x, {"time": 50})
    plan, found = lazy.sim.plan(y, memory="20MB"), lazy.sim.cka(y, memory="20MB").compute()
    assert plan.peak_memory < 3000 * 50 * 50 * 4
    assert (plan.route, plan.passes, reads.most) == ("stimulus", 1, 1)
    for time in (0, 1234, 2999):
        expected = oracles.measures(x.isel(time=time), y)["cka"]
        np.testing.assert_allclose(found[time], expected, 1e-5)


def test_dozens_of_interleaved_groups_stream_like_a_few():
    x = opened(None, (200, 2_000_000), (200, 10_000))
    x = x.assign_coords(area=("neuron", np.arange(2_000_000) % 40))
    y = ls.from_array(np.random.default_rng(0).random((200, 30)))
    with dask.config.set(num_workers=2):
        assert x.sim.plan(y, by="area", memory="12GB").peak_memory < x.nbytes / 3
        assert "open" not in map(key_split, x.sim.cka(y, by="area", memory="12GB").data.dask)


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, 2])
def test_one_side_lets_go_of_its_chunks_before_the_other_is_read(rounds):
    sides = (da.random.default_rng(seed).random((60, 100_000), chunks=(2, -1)) for seed in (0, 1))
    x, y = (xr.DataArray(side, dims=("stimulus", "neuron")) for side in sides)
    with dask.config.set(num_workers=2), forced("stimulus", blocks=40, rounds=rounds):
        lazy = x.sim.cka(y, missing="drop_stimuli")
        tracemalloc.start()
        try:
            lazy.compute()
            assert tracemalloc.get_traced_memory()[1] < 1.6 * x.nbytes / rounds
        finally:
            tracemalloc.stop()


def test_a_chunk_that_is_made_again_keeps_its_annotations():
    with dask.annotate(retries=3, resources={"disk": 1}):
        data = da.random.default_rng(0).random((30, 20), chunks=10)
    with forced("stimulus tiles"):
        result = xr.DataArray(data, dims=("stimulus", "neuron")).sim.compare()["pr"].data
    (layer,) = (each for name, each in result.dask.layers.items() if "labeledsim" in name)
    again = [key for key in layer if key_split(key) == "reread"]
    assert again
    for key in layer:
        found = [layer.annotations[name](key) for name in ("retries", "resources")]
        assert found == ([3, {"disk": 1}] if key in again else [None, None])


def test_an_analysis_may_see_all_pairs_and_give_a_value_for_each_neuron():
    x, y = (
        oracles.population(12, 6, area=[1, 0, 1, 0, 0, 1]),
        oracles.population(12, 4, layer=[0, 0, 1, 1]),
    )

    def best_alignment(ours, theirs):
        found = np.empty(6)
        for each in ours:
            aligned = [np.vecdot(each.values.T, each.values.T @ other.gram) for other in theirs]
            found[each.columns] = np.max(aligned, axis=0)
        return {"best": found}

    options = with_defaults({"by": "area", "by_other": "layer"}, PairOptions)
    job = describe(x.chunk(neuron=2), y, options, paired=True).job
    output = SimpleNamespace(shape=(6,), dtype=float)
    found = analyse(job, Form(held=(0,)), best_alignment, {"best": output})["best"]
    squares = (oracles.centred(x).T @ oracles.centred(y)) ** 2
    np.testing.assert_allclose(found, squares.reshape(6, 2, 2).sum(axis=-1).max(axis=-1))
