"""Residuals sum to zero within each stimulus, and every null and correction allows for it."""

import itertools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from tests import oracles
from tests.harness import ROUTES, Reads, disguised, forced, neurons_alone, schedules

ROWS = "stimulus", "trial"


def responses(n_stimuli, n_trials, n_neurons, seed, shared=0.0):
    """Skewed noise, whose size depends on the stimulus and on the trial in the same way for all."""
    rng, common = np.random.default_rng([1, seed, n_neurons]), np.random.default_rng([0, seed])
    size = common.uniform(0.5, 2, (n_stimuli, 1, 1))
    state = shared * common.normal(size=(n_stimuli, n_trials, 1)) * np.ones(n_neurons)
    noise = size * rng.exponential(size=state.shape) + state
    values = 5 * rng.normal(size=(n_stimuli, 1, n_neurons)) + noise
    return ls.from_array(values, (*ROWS, "neuron"), stimulus=range(n_stimuli))


def by_stimulus(x, y):
    """Return each side's centred (trial, neuron) for each stimulus, where both have values."""
    kept = (x.notnull().all("neuron") & y.notnull().all("neuron")).values
    return [
        [oracles.centred(each[rows]) for each, rows in zip(side.values, kept, strict=True)]
        for side in (x, y)
    ]


def covariance_squares(xs, ys):
    """Estimate each pair of neurons' squared covariance, from trials that are all different."""
    total, weight = 0, 0
    for (a, b), (c, d) in itertools.permutations(zip(xs, ys, strict=True), 2):
        total, weight = total + (a.T @ b) * (c.T @ d), weight + (len(a) - 1) * (len(c) - 1)
    for a, b in zip(xs, ys, strict=True):
        if (n := len(a)) >= 4:
            products = oracles.pair_estimates((a, a), (b, b), stimuli=True)[0]
            mean = products / 4 / (n * (n - 1) * (n - 2) * (n - 3))
            total, weight = total + n * (n - 3) * mean, weight + n * (n - 3)
    return total / weight


def ragged():
    x, y = responses(5, 5, 4, 0, 1), responses(5, 5, 6, 0, 1)
    x[0, :3] = x[1, :4] = y[2, 1] = y[3, 3:] = np.nan
    return x, y


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data(), schedule=schedules, dim=st.permutations(ROWS), raw=st.booleans())
def test_every_route_agrees_with_the_oracle(route, data, schedule, dim, raw):
    x, y = ragged()
    xs, ys = by_stimulus(x, y)
    sides = x.noise.residuals(), y if raw else y.noise.residuals()
    ours, theirs = (data.draw(disguised(each, Reads())) for each in sides)
    with forced(route, **schedule):
        plain = ours.sim.compare(theirs, dim=dim).compute()
        corrected = ours.sim.cka(theirs, dim=dim, correct="stimuli").compute()

    a, b = np.concatenate(xs), np.concatenate(ys)
    np.testing.assert_allclose(plain["cka"], oracles.measures(a, b)["cka"])
    shuffled = sum(
        np.mean(
            [np.sum((c[list(order)].T @ d) ** 2) for order in itertools.permutations(range(len(c)))]
        )
        for c, d in zip(xs, ys, strict=True)
    )
    scale = np.linalg.norm(a.T @ a) * np.linalg.norm(b.T @ b)
    np.testing.assert_allclose(plain["chance"], shuffled / scale)
    xy, xx, yy = (covariance_squares(*pair).sum() for pair in ((xs, ys), (xs, xs), (ys, ys)))
    np.testing.assert_allclose(corrected, xy / np.sqrt(xx * yy))


@pytest.mark.parametrize("route", ["stimulus", "neuron"])
def test_the_error_bar_is_a_jackknife_of_the_corrected_value(route):
    x, y = (responses(8, 4, n, 0, 2).noise.residuals() for n in (7, 5))
    x[0, 0] = np.nan
    with forced(route), neurons_alone():
        found = x.sim.cka_denoised(y, dim=ROWS, sampled="self")
    without = [
        x.drop_isel(neuron=at).sim.cka(y, dim=ROWS, correct=True, sampled="self") for at in range(7)
    ]
    np.testing.assert_allclose(found["stderr"], np.sqrt(6 * np.var(without)))


@pytest.mark.slow
def test_corrected_measures_are_those_of_the_true_noise():
    # Six neurons with a variance of 1 each and of 1 in common have the eigenvalues 7, 1, …, 1.
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        values = rng.laplace(0, 0.5**0.5, (60, 3, 12)) + rng.normal(size=(60, 3, 1))
        x = ls.from_array(values, (*ROWS, "neuron")).noise.residuals()
        result = x[..., :6].sim.compare(x[..., 6:], dim=ROWS, correct="stimuli")
        found.append([result["pr"], result["cka"]])
    error = np.mean(found, axis=0) - [12**2 / 54, 36 / 54]
    assert np.all(np.abs(error) < 3 * np.std(found, axis=0) / np.sqrt(len(found)))


@pytest.mark.thorough
def test_independent_areas_pass_every_test_at_its_level():
    found = []
    for seed in range(100):
        x, y = (responses(30, 2, n, seed).noise.residuals() for n in (6, 7))
        tests = x.sim.null_test(y, dim=ROWS, n_draws=99, seed=seed)
        overlap = x.sim.overlap(y, dim=ROWS, null="permute", n_draws=99, seed=seed)
        found.append(
            [
                tests["p_value"].sel(measure="cka") <= 0.05,
                overlap["p_value"].min() <= 0.05,
                x.sim.rrr(y, dim=ROWS)["n_dims"] > 0,
                x.sim.cka(y, dim=ROWS, correct="stimuli"),
            ]
        )
    *rejected, cka = np.transpose(found)
    assert np.all(np.sum(rejected, axis=1) <= 12)  # 5 are expected, with an SD of 2.2.
    assert abs(cka.mean()) < 3 * cka.std() / 10


@pytest.mark.slow
@pytest.mark.parametrize("n_trials", [2, 5])
def test_canonical_correlations_of_independent_counts_pass_at_their_level(n_trials):
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(100):
        rate = rng.gamma(2, 3, (100, 1, 1))
        x, y = (
            ls.from_array(rng.poisson(rate, (100, n_trials, 6)), (*ROWS, "neuron")) for _ in "xy"
        )
        found = x.noise.residuals().sim.cca(y.noise.residuals(), dim=ROWS)
        rejected += found["p_value"][0] < 0.05
    assert rejected <= 12
    assert x.noise.residuals().sim.cca((x + y).noise.residuals(), dim=ROWS)["n_dims"] >= 5


def test_layers_of_residuals_are_residuals():
    x, y = (responses(12, 3, n, 0).noise.residuals() for n in (6, 7))
    found = ls.from_layers({"x": x, "y": y}).sim.cka(dim=ROWS, by="layer", correct="stimuli")
    np.testing.assert_allclose(found[0, 1], x.sim.cka(y, dim=ROWS, correct="stimuli"))


def test_every_way_to_chance_gives_the_mean_of_the_shuffles():
    x, y = (responses(150, 4, n, 0).noise.residuals() for n in (300, 300))
    y = y.copy(data=responses(150, 4, 301, 0).noise.residuals().values[..., :300])
    expected = x.sim.compare(y, dim=ROWS)["chance"]
    null = x.sim.null_test(y, dim=ROWS, n_draws=50)["null"].sel(measure="cka")
    assert abs(null.mean() - expected) < 3 * null.std() / np.sqrt(50)
    np.testing.assert_allclose(x.sim.compare(y.sim.gram(dim=ROWS), dim=ROWS)["chance"], expected)
    grams = (each.sim.gram(dim=ROWS) for each in (x, y))
    np.testing.assert_allclose(ls.sim.compare(*grams, dim=ROWS)["chance"], expected)
    matched = x.sim.compare_matched(y, dim=ROWS, n_neurons=300, n_draws=1)
    np.testing.assert_allclose(matched["chance"], expected)
    for route in ("stimulus", "neuron"):
        with forced(route):
            sketch = x.sim.compare(y, dim=ROWS, probes=32)
        assert sketch.attrs["method"] == "sketch"
        assert abs(sketch["chance"] - expected) < 4 * sketch["chance_stderr"] < 0.2 * expected


def test_a_curve_ends_at_the_corrected_value():
    x, y = (responses(12, 4, n, 0, 2).noise.residuals() for n in (7, 5))
    x[0, 0] = np.nan
    curve = x.sim.cka_curve(y, dim=ROWS, n_neurons=7, n_draws=2, correct="stimuli")
    np.testing.assert_allclose(curve["denoised"], x.sim.cka(y, dim=ROWS, correct="stimuli"))


def test_the_recipe_for_shared_noise_falls_to_zero_on_shuffled_trials(recording):
    x = recording("allen_movie")
    ours, theirs = (x.sel(neuron=x["area"] == area).noise.residuals() for area in ("VISp", "VISl"))
    order = np.random.default_rng(0).permuted(np.indices(theirs.shape)[1, ..., 0], axis=1)
    shuffled = theirs.copy(data=np.take_along_axis(theirs.values, order[..., None], 1))
    assert ours.sim.cka(theirs, dim=ROWS, correct="stimuli") > 0.1
    assert abs(ours.sim.cka(shuffled, dim=ROWS, correct="stimuli")) < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.stack(row=ROWS).sim.null_test(dim="row"), "Unstack it"),
        (lambda x: x.sim.rrr(x, dim=ROWS, block="trial", n_folds=2), "parts the trials"),
        (lambda x: x.sim.null_test(x, dim=ROWS, within="trial"), "nothing can be shuffled"),
    ],
)
def test_what_would_hide_the_stimuli_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(responses(6, 3, 2, 0).noise.residuals())


def test_too_few_trials_are_nan_with_the_reason():
    x = xr.DataArray(np.arange(12.0).reshape(2, 2, 3) ** 2, dims=(*ROWS, "neuron")).chunk()
    result = x.noise.residuals().sim.compare(dim=ROWS, correct="stimuli")
    assert result["status"].compute() == "fewer than 4 independent trials are left"
