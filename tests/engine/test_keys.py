"""A Dask key names one value for ever."""

import tracemalloc
from collections import ChainMap
from contextlib import nullcontext
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr
from dask.highlevelgraph import HighLevelGraph

import labeledsim as ls
from labeledsim.io.lazy import Stored, lazily
from tests import oracles
from tests.engine.calls import CALLS, small_pair
from tests.harness import forced

A = np.random.default_rng(0).normal(size=(12, 12))
LAZY = ls.from_array(A + np.random.default_rng(1).normal(size=A.shape)).chunk()
TRIALS = xr.DataArray(np.stack([A, A**2], axis=-1), dims=("stimulus", "trial", "neuron")).chunk()

USES = {
    "other": lambda a: LAZY.sim.cka(ls.from_array(a)),
    "x": lambda a: ls.from_array(a).sim.procrustes(LAZY),
    "layer": lambda a: ls.from_layers({"lazy": LAZY, "held": a}),
    "covariate": lambda a: TRIALS.noise.covariate(xr.DataArray(a, dims=TRIALS.dims[:2]))[
        "correlation"
    ],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_arrays_with_the_same_bytes_get_their_own_results(use):
    arrays = A, A.T, A[::-1], A.ravel().reshape(A.shape, order="F")[:, ::-1]
    together = dask.compute(*map(use, arrays))
    for found, a in zip(together, arrays, strict=True):
        np.testing.assert_allclose(found, use(np.ascontiguousarray(a)).compute())
    assert not np.allclose(*together[:2])


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_lazy_result_keeps_the_values_that_it_was_given(use):
    buffer = A.copy()
    lazy = use(buffer)
    buffer[:] = A[::-1]
    np.testing.assert_allclose(lazy, use(A))


def test_a_lazy_result_keeps_the_gram_matrix_that_it_was_given():
    gram = ls.from_array(A).sim.gram()
    lazy = LAZY.sim.compare(gram)
    gram.values[:] = gram["n_neurons"].values[...] = 1
    oracles.assert_measures(lazy.compute(), oracles.measures(LAZY, A))


def test_labels_that_join_to_the_same_text_get_their_own_results():
    labels = ["a-b", "c"], ["a", "b-c"]
    lazy = [TRIALS[:2].assign_coords(stimulus=each).noise.summary() for each in labels]
    for found, own in zip(dask.compute(*lazy), labels, strict=True):
        assert {*found["preferred_stimulus"].values} <= {*own}


def assert_the_same_together_as_alone(lazy):
    alone = [each.compute() for each in lazy]
    for step in (1, -1):
        for found, expected in zip(dask.compute(*lazy[::step]), alone[::step], strict=True):
            xr.testing.assert_identical(found, expected)


def test_measures_of_one_pair_can_be_computed_together():
    other = LAZY[:, :5] ** 2
    names = "ensd", "cka", "distance", "compare", "rsa", "procrustes"
    assert_the_same_together_as_alone([getattr(LAZY.sim, name)(other) for name in names])


@pytest.mark.thorough
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_store_and_its_persisted_copy_can_be_used_together(call):
    x, y = (each.compute() for each in small_pair())
    stored = Stored(partial(nullcontext, x.values), x.shape, x.dtype)
    x = x.copy(data=lazily(stored, (*x.shape[:2], 5), "x"))
    with forced("stimulus", blocks=12):
        assert_the_same_together_as_alone([call(x, y), call(x.persist(), y)])


@pytest.mark.parametrize("route", ["stimulus tiles", "neuron tiles"])
def test_arrays_of_one_name_may_have_different_tasks_to_repeat(route):
    x = np.exp(LAZY.chunk(4) / 2) + 1
    alike = x, x.persist(), dask.optimize(x)[0]
    with forced(route):
        assert_the_same_together_as_alone([a.sim.ensd() for a in alike])
        assert_the_same_together_as_alone([x.sim.ensd(), alike[1].sim.compare()])


@pytest.mark.parametrize("alter", [lambda x: x, lambda x: dask.optimize(x)[0]], ids=["", "fused"])
def test_repeated_tasks_survive_when_a_persisted_copy_takes_the_place_of_their_input(alter):
    x = alter(np.exp(LAZY.chunk(4) / 2) + 1)
    with forced("stimulus tiles"):
        lazy = x.sim.ensd().data
    # Dask keeps one layer of each name, and then looks for our inputs only where we say they are.
    graph = HighLevelGraph.merge(lazy.dask, x.persist().data.dask)
    needed, pending = {}, [lazy.name]
    while pending:
        needed[name] = graph.layers[name := pending.pop()]
        pending += graph.dependencies[name]
    assert dask.get(ChainMap(*needed.values()), (lazy.name,)) == lazy.compute()


def test_an_array_on_a_cluster_can_be_compared_with_its_persisted_copy(client):
    x = np.exp(LAZY.chunk(4).persist() / 2)
    with forced("stimulus tiles"):
        found = x.sim.ensd(x.persist())
    np.testing.assert_allclose(found, oracles.measures(x, x)["ensd"])


def test_equal_calls_have_equal_keys():
    assert USES["other"](A).data.name == USES["other"](A.copy()).data.name


def test_results_share_one_copy_and_a_file_is_not_copied(tmp_path):
    values = np.random.default_rng(0).random((12, 100_000))
    np.save(tmp_path / "a.npy", values)
    for a, copies in ((values, 1), (np.load(tmp_path / "a.npy", "r"), 0)):
        x = xr.DataArray(a, dims=LAZY.dims)
        tracemalloc.start()
        results = [x.sim.cka(LAZY + offset) for offset in range(3)]
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert round(held / values.nbytes) == copies
        np.testing.assert_allclose(results, oracles.measures(values, LAZY)["cka"])
