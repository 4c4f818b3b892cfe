import itertools
import re
import tracemalloc
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import spatial, stats
from scipy.spatial.distance import pdist, squareform

import labeledsim as ls
from tests import oracles
from tests.harness import ROUTES, Reads, forced
from tests.oracles import assert_measures, measures, population
from tests.sim.test_corrections import recorded

X, Y = population(15, 6), population(15, 40, seed=1)


def trials_of(x, n_trials=4):
    return x + xr.DataArray(
        np.random.default_rng(0).normal(size=(n_trials, *x.shape)), dims=("trial", *x.dims)
    )


def distances(x, metric):
    if metric != "crossvalidated" or "trial" not in x.dims:
        a = oracles.matrix(x)
        return (
            pdist(a, "correlation")
            if metric == "correlation"
            else pdist(a, "sqeuclidean") / a.shape[1]
        )
    a = x.transpose("trial", "stimulus", "neuron").values
    first, second = np.triu_indices(a.shape[1], 1)
    steps = a[:, first] - a[:, second]
    return np.mean(
        [(one * two).mean(axis=1) for one, two in itertools.permutations(steps, 2)], axis=0
    )


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "crossvalidated"])
def test_rdm_and_rsa_follow_their_definitions(metric):
    x = trials_of(X)
    np.testing.assert_allclose(
        (x + 1000).chunk(2).sim.rdm(metric), squareform(distances(x, metric)), 1e-9, 1e-10
    )
    a, b = distances(x, metric), distances(Y, metric)
    references = {
        "pearson": stats.pearsonr(a, b)[0],
        "spearman": stats.spearmanr(a, b)[0],
        "cosine": 1 - spatial.distance.cosine(a, b),
    }
    for method, reference in references.items():
        np.testing.assert_allclose(
            x.sim.rsa(Y[::-1], metric=metric, method=method), reference, 1e-10
        )


def test_rdm_and_rsa_equal_those_of_rsatoolbox():
    # rsatoolbox 0.3.2: calc_rdm by stimulus, with trials as cv_descriptor, and compare.
    values = np.cos(np.arange(6 * 3 * 5).reshape(6, 3, 5) ** 1.5)
    x, y = (
        ls.from_array(each, ("stimulus", "trial", "neuron")) for each in (values, np.exp(values))
    )
    references = {
        ("euclidean", "pearson"): (0.10836885753295131, 0.8215614109765265),
        ("correlation", "spearman"): (0.3546127141054217, 0.7285714285714285),
        ("crossvalidated", "cosine"): (-0.12423051346624446, 0.8677389960832649),
    }
    for (metric, method), (entry, similarity) in references.items():
        np.testing.assert_allclose(x.sim.rdm(metric)[0, 1], entry, 1e-10)
        np.testing.assert_allclose(x.sim.rsa(y, metric=metric, method=method), similarity, 1e-10)


def test_spearman_keeps_the_ties_of_counts():
    a, b = np.random.default_rng(0).poisson(1, (2, 40, 3)).astype(np.int16)
    reference = stats.spearmanr(pdist(a, "sqeuclidean"), pdist(b, "sqeuclidean"))[0]
    np.testing.assert_allclose(
        ls.from_array(a).sim.rsa(ls.from_array(b), method="spearman"), reference, 1e-10
    )


def test_crossvalidated_distances_are_unbiased_with_ragged_repeats():
    rng, signal = np.random.default_rng(0), population(4, 20_000)
    x = trials_of(signal, 5).transpose("trial", ...)
    x[2:] = x[2:].where(rng.random(x[2:].shape) < 0.5)
    np.testing.assert_allclose(x.sim.rdm("crossvalidated"), signal.sim.rdm(), atol=0.15)
    assert (x.sim.rdm() - signal.sim.rdm())[0, 1] > 0.5


def test_a_single_repeat_is_named_or_dropped():
    x = trials_of(X, 2)
    x[{"trial": 0, "stimulus": 3, "neuron": 2}] = np.nan
    with pytest.raises(
        ValueError, match=r"fewer than two repeats.* stimulus 3, neuron at position 2"
    ):
        x.sim.rdm("crossvalidated")
    for missing, rest in (
        ("drop_stimuli", x.drop_isel(stimulus=3)),
        ("drop_neurons", x.drop_isel(neuron=2)),
    ):
        found = x.sim.rsa(Y, metric="crossvalidated", missing=missing)
        np.testing.assert_allclose(found, rest.sim.rsa(Y, metric="crossvalidated", join="inner"))


@pytest.mark.parametrize("widths", [(4, 6), (6, 40), (50, 40)])
def test_procrustes_agrees_with_scipy(widths):
    x, y = population(15, widths[0]), population(15, widths[1], seed=1)
    disparity = spatial.procrustes(
        *(np.pad(each, ((0, 0), (0, 50 - each.shape[1]))) for each in (x, y))
    )[2]
    np.testing.assert_allclose(np.sin(x.sim.procrustes(y)) ** 2, disparity, 1e-10)


def test_rbf_cka_follows_its_definition_and_tends_to_the_linear():
    def kernel(x):
        squares = pdist(x, "sqeuclidean")
        centring = np.eye(len(x)) - 1 / len(x)
        return (
            centring @ np.exp(-squareform(squares) / (2 * 0.5**2 * np.median(squares))) @ centring
        )

    reference = 1 - spatial.distance.cosine(kernel(X).ravel(), kernel(Y).ravel())
    np.testing.assert_allclose(X.sim.cka(Y, kernel="rbf", bandwidth=0.5), reference, 1e-10)
    np.testing.assert_allclose(X.sim.cka(Y, kernel="rbf", bandwidth=1e6), X.sim.cka(Y), 1e-9)


@pytest.mark.parametrize("center", ["stimulus", "neuron"])
def test_matched_samples_are_of_one_size_and_disjoint_within_an_area(center):
    x = population(15, 10, area=[*"aaaa", *"bbb", "c", "a", "a"])
    x[:, -2:] = np.nan
    with pytest.warns(RuntimeWarning, match="6 of 9 results are NaN"):
        found = x.sim.compare_matched(by="area", n_neurons=2, n_draws=30, center=center)
    assert found["status"].isin("ok").values.tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    pairs = list(itertools.combinations(range(4), 2))
    halves = [
        measures(x[:, list(a)], x[:, list(b)], center)["ensd"]
        for a in pairs
        for b in pairs
        if not set(a) & set(b)
    ]
    assert set(found["ensd"][0, 0].values.round(9)) == set(np.round(halves, 9))
    whole = X.sim.compare_matched(X**2, n_neurons=6, center=center)
    assert_measures(whole.isel(draw=0), measures(X, X**2, center))


@pytest.mark.parametrize("trials", [(), (3,)])
def test_matched_samples_lose_nothing_to_an_offset(trials):
    values = np.random.default_rng(0).normal(1e4, 1, (2, 30, *trials, 8)).astype("f4")
    x, y = (
        xr.DataArray(each, dims=("stimulus", *["trial"] * len(trials), "neuron")) for each in values
    )
    exact = (each.astype(float).mean(["trial"] * len(trials)) for each in (x, y))
    found = x.sim.compare_matched(y, n_neurons=8, n_draws=1)
    np.testing.assert_allclose(found["ensd"], measures(*exact)["ensd"], 1e-5)


def test_matched_samples_need_no_copy_of_the_populations():
    x = ls.from_array(np.random.default_rng(0).random((100, 20_000)))
    before, call = x.copy(), lambda: x.sim.compare_matched(x, n_neurons=10, n_draws=2)
    call()  # Loads what it needs.
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert x.identical(before)
    assert x.values.flags.writeable


@pytest.mark.parametrize("center", ["stimulus", "neuron"])
def test_matched_samples_of_a_constant_side_have_the_usual_status(center):
    flat = X.mean(center).broadcast_like(X)
    with pytest.warns(RuntimeWarning, match="no variance"):
        found = X.sim.compare_matched(flat, n_neurons=3, center=center)
    assert found["status"] == "other has no variance"


ANALYSES = {
    "overlap": {"null": "permute", "n_draws": 9, "n_components": 2},
    "null_test": {"n_draws": 9},
    "cca": {},
    "rrr": {"n_folds": 3},
    "rsa": {"metric": "crossvalidated"},
    "procrustes": {},
    "cka": {"kernel": "rbf"},
    "compare_matched": {"n_neurons": 3, "n_draws": 2},
    "cka_curve": {"n_neurons": [3], "n_draws": 2},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_groups_extra_dims_gaps_and_chunks_equal_the_clean_subset(name, client, tmp_path):
    x, y = (
        xr.concat([recorded(10, 3, seed + at, 40) for at in range(2)], "time") for seed in (0, 5)
    )
    clean = [
        each.isel(time=1, neuron=slice(at, None, 2), stimulus=slice(1, None))
        for at, each in enumerate((x, y))
    ]
    expected = getattr(clean[0].sim, name)(clean[1], **ANALYSES[name])

    x = xr.concat([x, x.isel(neuron=[0]) * np.nan], "neuron").transpose("neuron", ...)
    held = (
        1e-9 * x.chunk(neuron=4, stimulus=17, trial=2),
        y.isel(stimulus=slice(None, 0, -1)).chunk(time=1),
    )
    found = getattr(held[0].sim, name)(
        held[1], by="area", by_other="area", join="inner", **ANALYSES[name]
    )
    ls.save(found, tmp_path / "found.zarr")
    found = (
        ls.open(tmp_path / "found.zarr").sel(area=0, area_other=1, drop=True).isel(time=1).compute()
    )
    if name == "overlap":
        found["eigenvalue"] *= 1e18
    if name == "rrr":
        found["penalty"] *= 1e18
    for dim in set(found.dims) & {"component", "n_components"}:
        found = found.sel({dim: expected[dim]})
    xr.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("name", ANALYSES)
def test_building_reads_nothing_and_a_constant_area_is_nan_alone(name):
    x, reads = recorded(12, 3, 0, 40), Reads()
    x = reads.of(x.where(x["area"] == 0, 0.1), {})
    lazy = getattr(x.sim, name)(recorded(6, 0, 1, 40), by="area", **ANALYSES[name])
    assert not reads.counts
    found = lazy.compute()
    found = found if isinstance(found, xr.DataArray) else found[next(iter(found))]
    assert found.sel(area=0).notnull().all()
    assert found.sel(area=1).isnull().all()


@pytest.mark.parametrize("name", ["cca", "procrustes", "rsa", "overlap"])
@pytest.mark.parametrize("missing", ["drop_stimuli", "drop_neurons"])
def test_what_is_dropped_is_dropped(name, missing):
    x, y = population(400, 6), population(400, 5, seed=1)
    x[300, 2] = np.nan
    rest = x.dropna("stimulus" if missing == "drop_stimuli" else "neuron")
    expected = getattr(rest.sim, name)(y, join="inner")
    found = getattr(x.chunk(stimulus=100).sim, name)(y, missing=missing).compute()
    xr.testing.assert_allclose(*xr.align(found, expected))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_euclidean_rsa_streams_on_every_route(route, dtype):
    x, y = X.astype(dtype), Y.astype(dtype)
    reference = stats.pearsonr(distances(x, "euclidean"), distances(y, "euclidean"))[0]
    with forced(route):
        np.testing.assert_allclose(x.sim.rsa(y), reference, 1e-5 if dtype == "f4" else 1e-10)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_equal_distances_have_no_correlation(method):
    with pytest.warns(RuntimeWarning, match="equally far apart"):
        assert np.isnan(X.sim.rsa(Y[:, :15].copy(data=np.eye(15)), method=method))


def test_pooled_trials_keep_both_dims():
    x, pooled = trials_of(X, 3), {"dim": ("stimulus", "trial")}
    flat = ls.from_array(x.transpose("stimulus", "trial", "neuron").values.reshape(45, 6))
    np.testing.assert_allclose(
        x.sim.rdm(**pooled).values.reshape(45, 45), flat.sim.rdm(), atol=1e-10
    )
    loading = x.sim.overlap(n_components=2, **pooled)["loading"]
    np.testing.assert_allclose(loading.values.reshape(45, 2), flat.sim.spectrum(2)["loading"])


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_an_rdm_is_exactly_symmetric(metric):
    found = population(300, 40).sim.rdm(metric).values
    np.testing.assert_array_equal(found, found.T)


def test_a_silent_stimulus_has_no_correlations_and_the_rest_do():
    found = X.where(X["stimulus"] != 4, 0).sim.rdm("correlation")
    assert found.isnull().sum() == 2 * 14


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cka", {"bandwidth": 2}, "only with kernel='rbf'"),
        ("overlap", {"n_draws": 9}, "only with a null"),
        ("null_test", {"within": "stimulus"}, "nothing can be shuffled"),
        ("cca", {"other": Y.sim.gram().astype("f4")}, "Keep it in float64"),
    ],
)
def test_what_would_mislead_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(X.sim, name)(**options)


@pytest.mark.parametrize("gaps", ["presentations", "neurons"])
@pytest.mark.parametrize("chunks", [None, {"trial": 1, "neuron": 3}, {"stimulus": 2}])
def test_run_baselines_leave_no_bias_whichever_runs_are_missing(gaps, chunks):
    rng, signal = np.random.default_rng(0), population(5, 2)
    absent = rng.random((5, 4, 2 if gaps == "neurons" else 1)).argsort(axis=1) < 2
    absent[0] = False
    # Each neuron comes with every pattern of baselines ±9, so their mean effect is exact.
    baselines = 9.0 * np.array(list(itertools.product([-1, 1], repeat=4))).T
    values = np.where(absent, np.nan, signal.values[:, None])[..., None] + baselines[:, None]
    x = ls.from_array(values.reshape(5, 4, -1), ("stimulus", "trial", "neuron"))
    found = (x if chunks is None else x.chunk(chunks)).sim.rdm("crossvalidated")
    np.testing.assert_allclose(found, squareform(distances(signal, "euclidean")), atol=1e-10)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_crossvalidated_distances_treat_gaps_as_other_distances_do(method):
    x, options = trials_of(X), {"metric": "crossvalidated", "method": method}
    spoilt = x.copy()
    spoilt[{"trial": 1, "stimulus": 1, "neuron": 1}] = np.inf
    for missing, dim in (("drop_neurons", "neuron"), ("drop_stimuli", "stimulus")):
        np.testing.assert_allclose(
            spoilt.sim.rsa(Y, missing=missing, **options),
            x.drop_isel({dim: 1}).sim.rsa(Y, join="inner", **options),
        )
    binned = xr.concat([x, x.where(x["stimulus"] != 2)], "time").assign_coords(time=[0, 1])
    np.testing.assert_allclose(
        binned.sim.rsa(Y.expand_dims(time=[0]), join="inner", **options), x.sim.rsa(Y, **options)
    )


def test_a_gram_of_trial_means_cannot_be_crossvalidated():
    with pytest.raises(ValueError, match="Gram matrix of trial means"):
        trials_of(X).sim.rsa(trials_of(Y).sim.gram(), metric="crossvalidated")


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_the_memory_that_a_refusal_names_suffices_to_crossvalidate(method):
    call = partial(trials_of(X).sim.rsa, trials_of(Y), metric="crossvalidated", method=method)
    with pytest.raises(MemoryError) as refusal:
        call(memory=100)
    needed = int(re.search(r"memory=(\d+)", str(refusal.value))[1])
    np.testing.assert_allclose(call(memory=needed), call())
