"""Spectra, overlaps and null models."""

import itertools
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import labeledsim as ls
from labeledsim.kernels.matrices.shuffles.draws import Shuffles, with_same_marginals
from tests import oracles
from tests.harness import Reads
from tests.oracles import assert_measures, measures, population

FLY = {"dim": "glomerulus", "center": "neuron"}


@pytest.mark.parametrize("width", [4, 100])
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
def test_spectrum_is_the_svd_with_a_fixed_sign(width, center):
    x = population(30, width)
    found = x[::-1].chunk(7).sim.spectrum(6, center=center).compute().sortby("stimulus")
    u, s, _ = np.linalg.svd(oracles.centred(x, center), full_matrices=False)
    rank = min(6, width - (center == "neuron"))
    u = (u * np.sign(u[np.abs(u).argmax(axis=0), range(u.shape[1])]))[:, :rank]
    assert_measures(found.isel(component=slice(rank)), {"eigenvalue": s[:rank] ** 2, "loading": u})
    assert found["loading"][:, rank:].isnull().all()
    assert (found["eigenvalue"][rank:] == 0).all()


def test_all_overlaps_add_up_to_tau():
    x, y = population(12, 5), population(12, 40)
    found = x.sim.overlap(y, n_components=12)
    tau = (found["explained"] * found["overlap"] * found["explained_other"]).sum()
    np.testing.assert_allclose(tau, measures(x, y)["tau"], 1e-10)


@pytest.mark.parametrize("widths", [(3, 4), (3, 50), (60, 50)])
@pytest.mark.parametrize("center", ["stimulus", "neuron"])
def test_each_draw_is_the_measure_of_a_shuffled_x_and_the_data_is_read_once(widths, center):
    x, y, reads = population(20, widths[0]), population(20, widths[1], seed=1), Reads()
    found = reads.of(x, 9).sim.null_test(y, n_draws=9, seed=3, center=center).compute()
    assert (reads.most, found.attrs["shuffled"]) == (1, "x")
    orders = Shuffles("permute", 9, 3, center).orders(np.arange(20))
    null = np.array([measures(x[order], y, center)["ensd"] for order in orders])
    observed = measures(x, y, center)["ensd"]
    p = 2 * (1 + min(sum(null >= observed), sum(null <= observed))) / 10
    expected = {
        "observed": observed,
        "null": null,
        "delta": null.mean() / observed - 1,
        "p_value": min(p, 1),
    }
    assert_measures(found.sel(measure="ensd"), expected)


@pytest.mark.parametrize("widths", [(4, 5), (4, 60), (20, 60), (60, 5)])
def test_each_marginal_draw_has_the_measures_of_its_own_connections(widths):
    x, y = population(40, widths[0]) > 0, population(40, widths[1], seed=1)
    found = x.sim.null_test(y, null="marginals", n_draws=300, seed=2)["null"]
    draws = [x.copy(data=each) for each in with_same_marginals(x.values.astype(int), 300, 2)]
    expected = [measures(draws[at], y) for at in (0, 254, 255, 299)]
    for name in ("ensd", "cka", "pr"):
        ours = found.sel(measure=name, draw=[0, 254, 255, 299])
        np.testing.assert_allclose(ours, [each[name] for each in expected], 1e-10)


def independent(n_runs, n_stimuli, seed):
    values = np.random.default_rng(seed).normal(size=(2, n_runs, n_stimuli, 4))
    return [xr.DataArray(each, dims=("run", "stimulus", "neuron")) for each in values]


def assert_uniform(p_values):
    for level in (0.1, 0.5):
        assert stats.binomtest(int((p_values <= level).sum()), p_values.size, level).pvalue > 0.001


@pytest.mark.slow
def test_p_values_are_uniform_on_independent_data():
    x, y = independent(300, 20, 0)
    assert_uniform(x.sim.null_test(y, n_draws=39)["p_value"].sel(measure="cka"))
    found = x.sim.overlap(y, n_components=3, null="permute", n_draws=39)
    assert_uniform(found["p_uncorrected"][:, 1, 2])
    assert_uniform(found["p_value"].min(["component", "component_other"]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["within", "between"])
def test_blocks_keep_the_test_honest_on_dependent_samples(kind):
    x, y = (
        each.assign_coords(block=("stimulus", np.arange(40) % 8))
        for each in independent(200, 40, 1)
    )
    # Each side has an effect of the block: for "within", the very same one.
    effects = [3 * each.isel(stimulus=x["block"].values) for each in independent(200, 8, 2)]
    x, y = x + effects[0], y + effects[kind == "between"]
    assert (x.sim.null_test(y, n_draws=39)["p_value"] <= 0.1).mean() > 0.9
    assert_uniform(x.sim.null_test(y, n_draws=39, **{kind: "block"})["p_value"].sel(measure="cka"))


def test_the_marginal_sampler_is_uniform_over_all_matrices():
    start = np.array([[1, 1, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]])
    every = (np.reshape(bits, (3, 4)) for bits in itertools.product([0, 1], repeat=12))
    allowed = {
        tuple(each.ravel())
        for each in every
        if all((each.sum(axis) == start.sum(axis)).all() for axis in (0, 1))
    }
    counts = Counter(tuple(each.ravel()) for each in with_same_marginals(start, 4000, 0))
    assert set(counts) == allowed
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_counts_stay_in_their_rows_on_a_pattern_with_the_same_marginals():
    counts = np.random.default_rng(0).poisson(0.7, (9, 150))
    for drawn in with_same_marginals(counts, 3, 0):
        np.testing.assert_array_equal(np.sort(drawn), np.sort(counts))
        np.testing.assert_array_equal((drawn > 0).sum(axis=0), (counts > 0).sum(axis=0))
        assert ((drawn > 0) != (counts > 0)).mean() > 0.3


def test_the_fly_overlaps(recording, expected):
    fly = {
        "mb": recording("fly_mb") >= 3,
        "lh": recording("fly_lh") >= 3,
        "fafb": recording("fly_mb_fafb"),
    }
    for other, (name, center) in itertools.product(
        ["lh", "fafb"], [("rows", "neuron"), ("columns", "stimulus")]
    ):
        found = fly["mb"].sim.overlap(fly[other], dim="glomerulus", center=center)
        assert_measures(found, {"overlap": expected[f"fly_mb_{other}_W_{name}_centred"]["W"]})
    found = fly["mb"].sim.overlap(fly["lh"], null="marginals", n_draws=300, **FLY)
    assert found["p_value"].sel(component=1, component_other=2) < 0.05
    assert (found["p_value"] >= found["p_uncorrected"]).all()


def test_the_fly_null_models(recording):
    mb, lh = (recording(name) >= 3 for name in ("fly_mb", "fly_lh"))
    found = [
        a.sim.null_test(b, null="marginals", n_draws=300, **FLY) for a, b in ((mb, lh), (lh, mb))
    ]
    ratios = [each.sel(measure="pr") for each in found]
    np.testing.assert_allclose([each["observed"] for each in ratios], [38.84, 31.99], atol=0.005)
    np.testing.assert_allclose([each["null"].mean() for each in ratios], [41.2, 40.9], atol=0.15)
    np.testing.assert_allclose(
        found[0]["delta"].sel(measure=["ensd", "distance"]), [-0.017, 0.082], atol=0.003
    )
    assert all(each["p_value"] == 2 / 301 for each in ratios)


X = population(12, 5).assign_coords(block=("stimulus", [0] * 5 + [1] * 7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"null": "marginals"}, "must be binary or hold counts"),
        ({"null": "shuffle"}, "null must be one of"),
        ({"between": "block"}, "equally long; these have 5 to 7"),
        ({"within": "clip"}, "must be a coordinate of x"),
        ({"within": "block", "between": "block"}, "only one of"),
        ({"n_draws": 0}, "from 1 to"),
    ],
)
def test_bad_null_models(options, message):
    with pytest.raises(ValueError, match=message):
        X.sim.null_test(X, **options)


def test_what_does_not_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"GiB.*50000 × 60000"):
        ls.datasets.power_law(50_000, 60_000)[0].sim.spectrum(memory="4GB")
