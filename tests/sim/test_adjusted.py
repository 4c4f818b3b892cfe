"""The p-values of ``null_test`` that allow for all its cells."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom, zscore

import labeledsim as ls
from labeledsim.kernels.matrices.shuffles.significance import p_adjusted
from tests.harness import Reads

DIMS = "time", "stimulus", "neuron"


def unrelated(seed, n_times=4):
    """Time bins that are alike, and areas whose measures differ in scale."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, 14)) + rng.normal(size=(n_times, 20, 14))
    x = ls.from_array(x, DIMS, area=["a"] * 2 + ["b"] * 12)
    return x, ls.from_array(rng.normal(size=(n_times, 20, 5)), DIMS)


def max_statistic(result):
    values = np.concatenate([result["observed"].values[..., None], result["null"].values], -1)
    z = zscore(values, axis=-1)
    cells = tuple(range(z.ndim - 2))
    upper = np.mean(np.nanmax(z, cells) >= z[..., :1], axis=-1)
    lower = np.mean(np.nanmin(z, cells) <= z[..., :1], axis=-1)
    return np.where(np.isnan(z[..., 0]), np.nan, np.minimum(2 * np.minimum(upper, lower), 1))


@pytest.mark.parametrize("missing", ["raise", "per_group"])
def test_it_is_the_max_statistic_of_the_cells_that_have_a_value(missing):
    (x, y), reads = unrelated(0), Reads()
    y[1] = x[1, :, 2:7].values
    x[2, :, :2] = 0
    result = reads.of(x, {"time": 1}).sim.null_test(y, by="area", n_draws=199, missing=missing)
    assert result["p_adjusted"].chunks
    assert not reads.most
    result = result.compute()
    assert result["p_adjusted"].dims == ("time", "area", "measure")
    np.testing.assert_allclose(result["p_adjusted"], max_statistic(result))
    assert result["p_adjusted"].isnull().sum() == 3
    assert not (result["p_adjusted"] < result["p_value"]).any()
    np.testing.assert_array_equal(result["p_adjusted"][1, 1], 0.01)


@pytest.mark.parametrize("null", ["permute", "marginals"])
@pytest.mark.parametrize("n_stimuli", [4, 20])
def test_for_one_cell_it_is_the_p_value_even_with_ties(null, n_stimuli):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, y = (ls.from_array(rng.random((n_stimuli, 6)) < 0.5) for _ in range(2))
        result = x.sim.null_test(y, null=null, n_draws=99)
        xr.testing.assert_equal(result["p_adjusted"], result["p_value"])


def test_scales_do_not_matter_and_a_constant_cell_is_no_rival():
    values = np.random.default_rng(0).normal(size=(3, 200))
    values[0, 0] = 2.5
    expected = p_adjusted(values[:, 0], values[:, 1:])
    values = np.vstack([values * [[1e-9], [1], [1e9]] + [[0], [7], [0]], np.ones(200)])
    np.testing.assert_array_equal(p_adjusted(values[:, 0], values[:, 1:]), [*expected, 1])


@pytest.mark.thorough
def test_the_family_wise_rate_holds():
    n_runs, alpha, rejected = 200, 0.1, []
    for seed in range(n_runs):
        x, y = unrelated(seed)
        result = x.sim.null_test(y, by="area", n_draws=99, seed=seed).sel(measure="cka")
        rejected.append([result[name].min() <= alpha for name in ("p_adjusted", "p_value")])
    adjusted, plain = np.sum(rejected, axis=0)
    fewest, most = binom.interval(0.999, n_runs, alpha)
    assert fewest <= adjusted <= most < plain
