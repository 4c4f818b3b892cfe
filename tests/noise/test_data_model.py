"""What every method owes to any layout of the same data."""

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from tests.harness import Reads, disguised
from tests.noise import samples

RNG = np.random.default_rng(0)
X = xr.DataArray(
    samples.assorted(RNG, (12, 60)).T.reshape(3, 20, 2, 6),
    {
        "stimulus": ["b", "c", "a"],
        "area": ("neuron", list("uvuvuv")),
        "eye": (("stimulus", "trial"), RNG.normal(size=(3, 20))),
    },
    ("stimulus", "trial", "time", "neuron"),
)
X[1, 17:] = X[0, 3, 1, 2] = np.nan
METHODS = {
    "summary": lambda x: x.noise.summary(),
    "summary by area": lambda x: x.noise.summary(by="area"),
    "residuals": lambda x: x.noise.residuals().to_dataset(name="residual"),
    "fit": lambda x: x.noise.fit(n_draws=99),
    "fit all": lambda x: x.noise.fit("all", n_draws=99),
    "coupling": lambda x: x.noise.coupling(3),
    "covariate": lambda x: x.noise.covariate("eye"),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def assert_same(found, expected):
    found = found.compute().reindex_like(expected)
    xr.testing.assert_allclose(found, expected, rtol=1e-9, check_dim_order=False)


@each_method
@settings(max_examples=6)
@given(data=st.data())
def test_order_and_chunking_change_nothing_and_chunks_are_read_once(method, data):
    reads = Reads()
    x = data.draw(disguised(X, reads))
    found = method(x)
    assert reads.most == 0
    assert all((each.chunks is None) == (x.chunks is None) for each in found.values())
    assert_same(found, method(X))
    assert reads.most <= 1


def test_results_computed_together_share_one_read():
    reads = Reads()
    x = reads.of(X, {"neuron": 2})
    found = dask.compute(*(method(x) for method in METHODS.values()))
    assert reads.most == 1
    for result, method in zip(found, METHODS.values(), strict=True):
        assert_same(result, method(X))


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_results_can_be_saved(method, suffix, tmp_path):
    ls.save(method(X.chunk(neuron=4)), tmp_path / f"result.{suffix}")
    opened = ls.open(tmp_path / f"result.{suffix}")
    expected = method(X)
    xr.testing.assert_identical(opened.compute(), expected)


@each_method
def test_padded_trials_and_the_order_of_neurons_change_nothing(method):
    x = X.assign_coords(trial=np.arange(20), neuron=np.arange(6))
    assert_same(method(x.reindex(trial=np.arange(26))[..., ::-1]), method(x))


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16])
def test_the_dtype_of_counts_changes_nothing(method, dtype):
    counts = X.copy(data=np.random.default_rng(0).poisson(20.0, X.shape).astype(float))
    xr.testing.assert_allclose(method(counts.astype(dtype)), method(counts), rtol=1e-6)


def test_the_preferred_fit_is_one_of_all():
    preferred, every = METHODS["fit"](X), METHODS["fit all"](X)
    picked = every.sel(stimulus=preferred["preferred_stimulus"]).drop_vars("stimulus")
    assert_same(picked, preferred.drop_vars("preferred_stimulus"))


def test_stimuli_may_span_several_dims_or_levels():
    grid = X.rename(stimulus="image", time="contrast").assign_coords(contrast=[0.5, 1.0])
    found = grid.noise.summary(dim=("image", "contrast"))
    expected = grid.mean("trial").argmax(["image", "contrast"])
    for dim, positions in expected.items():
        np.testing.assert_array_equal(found[f"preferred_{dim}"], grid[dim][positions])
    assert_same(grid.stack(stimulus=("image", "contrast")).noise.summary(), found)


def test_inf_is_an_error_that_names_its_place():
    with pytest.raises(ValueError, match="infinite at stimulus 'b', trial at position 3"):
        X.fillna(np.inf)[:1].noise.fit()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: X.mean("trial").noise.fit(), "no 'trial' dim"),
        (lambda: X.noise.fit(dim="trial"), "Leave 'trial' out"),
        (lambda: X.noise.fit(at="best"), "at must be one of"),
        (lambda: X.noise.fit(kind="rates"), "kind must be one of"),
        (lambda: X.noise.fit(families=["gamma"]), "families must be one of"),
        (lambda: X.noise.fit(families="mixture"), "tested against"),
        (lambda: X.noise.fit(families="poisson", kind="continuous"), "need kind='counts'"),
        (lambda: X.noise.fit(step=0), "step must be a positive"),
        (lambda: X.noise.fit(alpha=5), "between 0 and 1"),
        (lambda: X.noise.fit(alpha=0.001, n_draws=100), "n_draws .* from 999"),
        (lambda: X.noise.fit(n_draws=10**20), "n_draws .* to 10000000; got"),
        (lambda: X.noise.fit(alpha=1e-320), "limit of 10000000 draws"),
        (lambda: X.noise.fit(seed=None), "seed takes whole numbers"),
        (lambda: X.noise.fit(n_draw=5), "Unknown option 'n_draw'"),
        (lambda: X.rename(time="family").noise.fit(), "'family' is the name of a dim"),
        (lambda: X.noise.coupling(0), "n_clusters takes whole numbers"),
        (lambda: X.noise.coupling(ridge=0.1), "True or False"),
        (lambda: X.noise.coupling(split="random"), "split must be one of"),
        (lambda: X[:, :1].noise.coupling(), "at least 2 trials"),
        (lambda: X.noise.covariate("eye", fit=X), "fit must be the Dataset"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
