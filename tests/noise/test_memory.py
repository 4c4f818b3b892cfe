"""Each analysis stays within the least ``memory`` that it accepts."""

import re
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from labeledsim.kernels.noise.distributions import tables
from tests.harness import Reads

DIMS = "stimulus", "trial", "neuron"


def recording(shape, *, counts=False, gaps=False, chunk=None):
    rng = np.random.default_rng(0)
    values = rng.poisson(3, shape) if counts else rng.gamma(2, size=shape)
    if gaps:
        values[:, 2:][rng.random(values[:, 2:].shape) < 0.2] = np.nan
    x = xr.DataArray(values, {"clip": ("stimulus", np.arange(shape[0]) // 5)}, DIMS)
    return x.chunk(neuron=chunk) if chunk else x


def least_memory(analyse, x):
    with pytest.raises(MemoryError) as refusal:
        analyse(x, memory=1000)
    return int(re.search(r"memory=(\d+)", str(refusal.value))[1])


def working_memory(analyse, x, memory):
    """Measure a call's peak, less its result, which a lazy one holds both in parts and joined."""
    tables._kept.clear()
    tracemalloc.start()
    try:
        result = analyse(x, memory=memory).compute()
        return tracemalloc.get_traced_memory()[1] - result.nbytes * (2 if x.chunks else 1)
    finally:
        tracemalloc.stop()


def method(name, /, **options):
    return lambda x, **more: getattr(x.noise, name)(**options, **more)


def with_covariate(make, **options):
    return lambda x, **more: x.noise.covariate(make(x), **options, **more)


def lazy_covariate(x):
    values = da.random.default_rng(0).random(x.shape, chunks=(-1, -1, 20))
    return xr.DataArray(values, dims=DIMS)


CASES = {
    "summary": (method("summary"), (400, 50, 60), {"gaps": True}),
    "summary of two trials": (method("summary"), (10_000, 2, 60), {}),
    "residuals": (method("residuals"), (400, 50, 60), {}),
    "whiten": (method("whiten"), (100, 4, 60), {}),
    "whiten as many neurons as residuals": (method("whiten"), (60, 4, 200), {}),
    "whiten diagonally": (method("whiten", method="diagonal"), (600, 12, 20), {"gaps": True}),
    "fit": (method("fit", n_draws=99), (400, 50, 60), {}),
    "fit of every stimulus": (
        method("fit", at="all", families=("gaussian", "poisson")),
        (2000, 6, 30),
        {"counts": True},
    ),
    "fit with many draws": (
        method("fit", n_draws=50_000, families=("gaussian", "mixture")),
        (5, 6, 60),
        {},
    ),
    "subspaces": (method("subspaces", n_draws=9), (20, 500, 60), {"gaps": True}),
    "subspaces of few trials": (method("subspaces", n_draws=9), (200, 4, 200), {}),
    "subspaces with many draws": (method("subspaces", n_draws=100_000), (20, 6, 40), {}),
    "alignment": (method("alignment"), (40, 30, 100), {"gaps": True}),
    "alignment by clip": (method("alignment", group="clip"), (100, 6, 60), {}),
    "coupling": (method("coupling", n_clusters=20), (40, 50, 60), {"gaps": True}),
    "coupling of many neurons": (
        method("coupling", n_clusters=2, clustering="shared"),
        (5, 8, 800),
        {"gaps": True},
    ),
    "covariate": (
        with_covariate(lambda x: x[..., 0].drop_vars("clip")),
        (8000, 3, 60),
        {},
    ),
    "covariate for each neuron": (with_covariate(lambda x: x), (400, 50, 60), {}),
    "lazy covariate": (with_covariate(lazy_covariate), (400, 100, 240), {}),
}


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("chunk", [None, 20])
@pytest.mark.parametrize("case", CASES)
def test_the_memory_that_a_refusal_names_is_enough(case, chunk):
    analyse, shape, options = CASES[case]
    x = recording(shape, chunk=chunk, **options)
    analyse(x[:10, :, :4]).compute()  # Compiling takes memory too.
    memory = least_memory(analyse, x)
    assert working_memory(analyse, x, memory) <= memory


def test_whitening_streams_a_population_that_does_not_fit():
    analyse, x = method("whiten"), recording((9, 4, 8000))
    for each in (x, x.chunk(neuron=400)):
        assert working_memory(analyse, each, 3 * x.nbytes) <= 3 * x.nbytes


@pytest.mark.parametrize("at", ["pooled", "preferred", "all"])
@pytest.mark.parametrize("dims", [DIMS, DIMS[:2], DIMS[1:]])
def test_a_lazy_covariate_is_read_only_with_the_responses(dims, at):
    x, reads = recording((5, 12, 30), gaps=True).assign_coords(trial=np.arange(12)), Reads()
    v = (x**2 + x.roll(trial=1)).isel({dim: 0 for dim in DIMS if dim not in dims}, drop=True)
    v = v.fillna(1).sortby("trial", ascending=False).T
    lazy = reads.of(x, {"neuron": 10}).noise.covariate(reads.of(v, {"trial": 5}), at)
    assert reads.most == 0
    xr.testing.assert_allclose(lazy.compute(), x.noise.covariate(v, at), rtol=1e-12)


def test_a_lazy_covariate_that_is_infinite_is_named():
    x = recording((5, 12, 30), chunk=10)
    with pytest.raises(ValueError, match="v is infinite"):
        x.noise.covariate(x.where(x > 1, np.inf)).compute()


def test_a_covariate_too_large_to_load_is_refused_unread():
    x, reads = recording((50, 40, 500)), Reads()
    with pytest.raises(MemoryError):
        x.noise.covariate(reads.of(x, {"neuron": 10}), memory=x.nbytes)
    assert reads.most == 0


def test_the_limit_on_clusters_is_on_those_that_would_be_formed():
    x = recording((5, 8, 2001))
    with pytest.raises(ValueError, match=r"n_clusters .* from 1 to 2000"):
        x.noise.coupling(2001)
    few = x[..., :6]
    xr.testing.assert_equal(few.noise.coupling(10**6), few.noise.coupling(6))
