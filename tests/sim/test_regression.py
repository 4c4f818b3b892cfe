from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.linalg import subspace_angles

import labeledsim as ls
from tests import oracles
from tests.benchmarks.shared_dimensions import counts
from tests.harness import Reads, forced
from tests.oracles import assert_measures, population
from tests.sim.test_paper import FLAT


def cosines(a, b):
    return np.cos(subspace_angles(oracles.centred(a), oracles.centred(b)))[::-1]


def test_cca_is_the_principal_angles_whatever_the_units_or_redundant_neurons():
    x, y = population(80, 6), population(80, 9, seed=1)
    awkward = (x * 10.0 ** np.arange(-9, 9, 3))[:, [0, 1, 2, 3, 4, 5, 0, 1]].copy()
    awkward[:, -1] = 0.1
    for held in (awkward, awkward.chunk(stimulus=30)):
        np.testing.assert_allclose(held.sim.cca(y)["correlation"][:6], cosines(x, y), 1e-9)


def test_svcca_works_on_more_neurons_than_samples():
    x, y = population(40, 300), population(40, 9, seed=1)
    leading = (np.linalg.svd(oracles.centred(each))[0][:, :4] for each in (x, y))
    np.testing.assert_allclose(x.sim.cca(y, n_components=4)["correlation"], cosines(*leading), 1e-9)
    for method in (x.sim.cca, partial(x.sim.rrr, penalties=0)):
        with pytest.raises(ValueError, match="outnumber"):
            method(y)


@pytest.mark.parametrize(("n_shared", "exponent"), [(10, 0), (10, 2), (5, 0), (5, 2)])
@pytest.mark.parametrize("trailing", [False, True])
def test_table_1_cca_counts_shared_dimensions_however_weak(n_shared, exponent, trailing):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(21, 2, 2000, 10))
    shared = slice(10 - n_shared, None) if trailing else slice(n_shared)
    latent[:, 1, :, shared] = latent[:, 0, :, shared]
    values = latent * (FLAT.cumsum() ** (-exponent / 2)) + rng.normal(0, 0.01, latent.shape)
    x, y = (ls.from_array(values[:, side], ("run", "stimulus", "neuron")) for side in range(2))
    assert x.sim.cca(y)["n_dims"].median() == n_shared


def test_rrr_equals_a_refit_for_each_rank_and_keeps_blocks_together():
    x, y = population(60, 6), population(60, 4, seed=1)
    x = x.assign_coords(block=("stimulus", np.arange(60) % 5))
    found = x.chunk(stimulus=25).sim.rrr(y[::-1], n_folds=5, block="block", penalties=0).compute()
    errors = oracles.rrr_errors(x.values, y.values, x["block"].values)
    score = 1 - errors.sum(axis=0) / errors[:, 0].sum()
    stderr = stats.sem(errors - np.outer(errors[:, 0], 1 - score)) / errors[:, 0].mean()
    n_dims = min(rank for rank in range(5) if score[rank] >= score.max() - stderr[score.argmax()])
    assert_measures(found, {"score": score, "stderr": stderr, "n_dims": n_dims})


@pytest.mark.parametrize(("n_ours", "n_theirs"), [(6, 4), (100, 4), (30, 100)])
def test_regularised_rrr_equals_a_refit_with_the_best_penalty(n_ours, n_theirs):
    x, y = population(60, n_ours), population(60, n_theirs, seed=1)
    x["block"], penalties = ("stimulus", np.arange(60) % 5), np.geomspace(0.01, 1e5, 8)
    found = x.sim.rrr(y, n_folds=5, block="block", penalties=penalties)

    def error(penalty, rank):
        total = 0
        for test in (x["block"].values == fold for fold in range(5)):
            fitted = oracles.ridge_predictions(x.values, y.values, ~test, slice(None), penalty)
            mean = y.values[~test].mean(axis=0)
            # Mukherjee and Zhu (2011): the axes of the fit, with the penalty as further samples.
            axes = np.linalg.eigh((fitted[~test] - mean).T @ (y.values[~test] - mean))[1][:, ::-1]
            reduced = (fitted[test] - mean) @ axes[:, :rank] @ axes[:, :rank].T
            total += np.sum((y.values[test] - mean - reduced) ** 2)
        return total

    ranks = range(1, min(n_ours, n_theirs) + 1)
    best = min(penalties, key=lambda penalty: min(error(penalty, rank) for rank in ranks))
    score = [1 - error(best, rank) / error(best, 0) for rank in range(5)]
    assert_measures(found.isel(n_components=slice(5)), {"penalty": best, "score": score}, 1e-8)


def test_v1_and_v2(recording, expected):
    x = recording("v1_v2")
    cca, rrr = x.sim.cca(dim="sample", by="area"), x.sim.rrr(dim="sample", by="area", penalties=0)
    for a, b in (("V1_source", "V1_target"), ("V1_source", "V2"), ("V1_target", "V2")):
        found, reference = (
            cca.sel(area=a, area_other=b, component=slice(10)),
            expected[f"v1_v2_{a}_{b}_cca"],
        )
        assert_measures(
            found,
            {"correlation": reference["top_correlations"], "n_dims": reference["bartlett_fdr"]},
        )
        np.testing.assert_allclose(found["p_value"], reference["bartlett_p"], 1e-8, 1e-300)
    np.testing.assert_allclose(
        rrr["n_dims"].sel(area="V1_source", area_other=["V1_target", "V2"]), [6, 2], atol=1
    )


@pytest.mark.slow
def test_figure_2_ensd_varies_least_with_samples_and_sparsity():
    table = counts(8)
    assert (table.max() - table.min()).idxmin() == "ENSD"
    assert abs(table.loc[(0.2, 500), "CCA"] - 5) < 1


def test_small_folds_and_sparse_targets_keep_a_true_relation():
    x = population(40, 4)
    for y in (
        x[:, :1] + 0.3 * population(40, 1, seed=1),
        (x[:, :1] > x[:, 0].quantile(0.7).item()),
    ):
        found = x.sim.rrr(y, n_folds=20)
        assert (found["n_dims"], found["score"][0]) == (1, 0)


@pytest.mark.parametrize("name", ["cca", "rrr"])
def test_padding_does_not_count_as_neurons(name):
    x, y = population(60, 12), population(60, 7, seed=1)
    found, expected = (getattr(each.sim, name)(y) for each in (x.pad(neuron=(0, 70)), x))
    assert_measures(found, dict(expected.drop_vars("status").data_vars))


@pytest.mark.slow
def test_a_penalty_finds_no_dimension_between_unrelated_populations():
    pairs = (np.random.default_rng(seed).normal(size=(2, 200, 25)) for seed in range(60))
    found = [ls.from_array(x).sim.rrr(ls.from_array(y))["n_dims"].item() for x, y in pairs]
    assert np.count_nonzero(found) <= 7  # At most 3 are expected, with an SD of 1.7.


def test_a_penalty_does_not_hide_or_multiply_one_weak_dimension():
    rng = np.random.default_rng(0)
    for x in rng.normal(size=(8, 1000, 80)):
        y = 0.1 * x[:, :1] * rng.normal(size=30) + rng.normal(size=(1000, 30))
        assert ls.from_array(x).sim.rrr(ls.from_array(y))["n_dims"] == 1


@pytest.mark.parametrize("penalties", [[1e-6, 1e-5], [1e6, 1e7], [1e20, 1e21]])
def test_a_grid_that_misses_the_best_penalty_is_not_ok(penalties):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 54))
    y = x[:, :2] @ rng.normal(size=(2, 20)) + rng.normal(size=(60, 20))
    x, y = ls.from_array(x), ls.from_array(y)
    with pytest.warns(RuntimeWarning, match="beyond an end of the grid"):
        assert x.sim.rrr(y, penalties=penalties)["score"][1].notnull()
    assert x.sim.rrr(y, penalties=[*penalties, 30, 1e-9, 1e30])["status"] == "ok"
    assert x.sim.rrr(x)["status"] == "ok"


@pytest.mark.parametrize("block", [None, "clip"])
@pytest.mark.parametrize(("name", "width"), [("rrr", 6), ("rrr", 70), ("predictivity", 6)])
def test_stimuli_that_are_dropped_have_no_say_in_the_folds(name, width, block):
    x, y = population(60, width), population(60, 4, seed=1)
    x["clip"], lost = ("stimulus", np.arange(60) % 20), [[0, 1, 31], [2, 40], [2, 40]]
    padded = xr.concat([x.where(~np.isin(np.arange(60), at)[:, None]) for at in lost], "time")
    options = {"n_folds": 4, "block": block, "missing": "drop_stimuli"}
    method, names = partial(getattr(ls.sim, name), **options), ["score", "stderr"]
    for held in padded, padded[:, ::-1].chunk(stimulus=25):
        found = method(held, y.expand_dims(time=3))[names].compute()
        for time in range(3):
            expected = method(padded[time].dropna("stimulus"), y, join="inner")[names]
            xr.testing.assert_allclose(found.isel(time=time), expected, rtol=1e-7)


@pytest.mark.parametrize("method", ["cca", "rrr", "procrustes"])
def test_blocks_whose_means_drift_apart_are_read_once(method):
    x, y = population(90, 6), population(90, 4, seed=1)
    x, reads = x + 1e6 + 50 * (x["stimulus"] // 30), Reads()
    expected = getattr(x.sim, method)(y)
    with forced("neuron"):
        found = getattr(reads.of(x, {"stimulus": 30}).sim, method)(y).compute()
    xr.testing.assert_allclose(found, expected, rtol=1e-8)
    assert reads.most == 1
