"""Calibration, and the inputs on which the plain recipe misleads."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

from tests.noise import samples
from tests.noise.samples import as_neurons

pytestmark = pytest.mark.filterwarnings("ignore:.*results are NaN")


def simulated(make, n_trials, n_neurons=2000, **options):
    values = make(np.random.default_rng(0), (n_neurons, n_trials))
    return as_neurons(values).noise.fit(**{"n_draws": 2000} | options)


def share(fit, family, verdict="best"):
    return (fit[verdict] == family).mean().item()


@pytest.mark.thorough
@pytest.mark.parametrize("n_trials", [30, 98])
@pytest.mark.parametrize(
    "make",
    [
        *(samples.gaussian, samples.lognormal, samples.shifted_lognormal),
        *(samples.poisson, samples.negative_binomial, samples.z_scored_poisson),
    ],
)
def test_single_families_seldom_pass_as_mixtures(make, n_trials):
    fit = simulated(make, n_trials, n_draws=2000 if "normal" in make.__name__ else 999)
    assert 0.005 < share(fit, "mixture") <= 0.07


def test_mixtures_are_found():
    assert share(simulated(samples.six_sds_apart, 30), "mixture") >= 0.95


@pytest.mark.parametrize(
    "make", [samples.dropout, samples.dropout_counts, samples.noisy_dropout, samples.skewed_dropout]
)
def test_dropout_is_found(make):
    assert simulated(make, 30)["dropout_like"].mean() >= 0.9


def test_a_state_takes_a_tenth_of_the_trials():
    active = as_neurons(np.random.default_rng(0).normal(20, 1, (50, 30)))
    two, three = (active.where(active["trial"] >= n, 0).noise.fit(n_draws=99) for n in (2, 3))
    assert three["dropout_like"].all()
    # The weights are estimates: a broad lower component can take in a low active trial too.
    assert two["dropout_like"].mean() <= 0.05


@pytest.mark.parametrize("n_trials", [30, 98])
@pytest.mark.parametrize("make", [samples.student, samples.skewed_tail])
def test_heavy_tails_are_not_dropout(make, n_trials):
    assert simulated(make, n_trials)["dropout_like"].mean() <= 0.05


@pytest.mark.parametrize(
    "make",
    [
        samples.half_normal,
        lambda rng, shape: rng.exponential(size=shape),
        lambda rng, shape: rng.binomial(4, 0.3, shape),
        lambda rng, shape: (0.02 * rng.standard_t(1, shape)).round(2),
    ],
    ids=["half-normal", "exponential", "binomial", "rounded heavy tails"],
)
def test_one_state_that_reaches_down_to_zero_is_not_dropout(make):
    assert simulated(make, 98, 400)["dropout_like"].mean() <= 0.05


@pytest.mark.parametrize("make", [samples.poisson, samples.dropout_counts])
@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("sqrt", lambda counts: np.sqrt(counts / 0.3)),
        ("cbrt", np.cbrt),
        ("log1p", np.log1p),
        ("log2p", lambda counts: np.log2(1 + counts)),
        ("log10p", lambda counts: np.log10(1 + counts)),
    ],
)
def test_transformed_counts_get_the_verdict_of_the_counts(make, name, transform):
    counts = as_neurons(make(np.random.default_rng(0), (20, 98)))
    found = transform(counts).astype(np.float32).noise.fit(n_draws=99)
    expected = counts.noise.fit(n_draws=99)
    assert (found["transform"] == name).all()
    assert (expected["transform"] == "none").all()
    for variable in ("aic", "best", "dropout_like"):
        np.testing.assert_array_equal(found[variable], expected[variable])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda counts: 2 * np.sqrt(counts + 3 / 8), "counts after an unknown transform"),
        (lambda counts: np.sqrt(counts).round(2) - 1, "counts after an unknown transform"),
        (lambda counts: counts.clip(max=1), "only two values"),
    ],
)
def test_counts_that_cannot_be_recovered_get_no_verdict(spoil, reason):
    fit = spoil(as_neurons(np.random.default_rng(0).poisson(1.5, (20, 98)))).noise.fit(n_draws=99)
    assert (fit["status"] == reason).all()
    assert (fit["best"] == "none").all()
    assert not fit["dropout_like"].any()


@pytest.mark.parametrize("n_trials", [10, 30, 300])
def test_rounded_values_are_not_transformed_counts(n_trials):
    values = np.random.default_rng(0).gamma(4, size=(200, n_trials))
    for rounded in (
        values.round(1),
        values.round(2) - 4,
        values.astype(np.float16),
        values.clip(3, 5),
    ):
        assert (as_neurons(rounded).noise.fit(families="gaussian")["transform"] == "none").all()


@pytest.mark.parametrize("offset", [5, -10])
def test_a_mixture_away_from_zero_is_not_dropout(offset):
    fit = simulated(lambda *how: samples.dropout(*how) + offset, 30, 100)
    assert share(fit, "mixture") > 0.9
    assert not fit["dropout_like"].any()


def test_aic_alone_overrates_the_mixture():
    fit = simulated(samples.gaussian, 30, families=("gaussian", "mixture"), alpha=0.1)
    assert share(fit, "mixture", "best_aic") > 0.3
    assert share(fit, "mixture") == pytest.approx(0.1, abs=0.03)


def test_the_papers_own_test_takes_skew_for_a_mixture():
    skewed = partial(samples.lognormal, low=0.5, high=0.5)
    fit = simulated(skewed, 30, families=("mixture", "gaussian"))
    assert share(fit, "mixture") > 0.15
    assert fit["family"].values.tolist() == ["gaussian", "mixture"]
    assert "lognormal_mu" not in fit


def test_sparse_counts_are_poisson_unless_scored_as_densities():
    sparse = partial(samples.poisson, low=0.5, high=0.5)
    fit = simulated(sparse, 98, 300)
    assert share(fit, "poisson") > 0.6
    assert share(fit, "mixture") <= 0.05
    assert (fit["loglik"] < 0).all()
    densities = simulated(sparse, 98, 300, kind="continuous", families=("gaussian", "mixture"))
    assert share(densities, "mixture") > 0.8


def test_two_distinct_counts_are_no_evidence_of_a_mixture():
    ones = np.arange(30) < np.arange(2, 29)[:, None]
    assert (as_neurons(ones).noise.fit()["p_mixture"] > 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e-3, 1 / 0.3, 5, 1e6, 1e12])
def test_the_unit_changes_no_verdict(unit, dtype):
    x = as_neurons(samples.assorted(np.random.default_rng(0), (240, 30)))
    plain, scaled = (each.noise.fit(n_draws=2000) for each in (x, (x * unit).astype(dtype)))
    for name in ("best", "best_aic", "dropout_like", "status"):
        np.testing.assert_array_equal(scaled[name], plain[name])
    np.testing.assert_allclose(scaled["p_mixture"], plain["p_mixture"], atol=0.002)
    for name in ("step", "gaussian_sd", "poisson_mean"):
        np.testing.assert_allclose(scaled[name], unit * plain[name], rtol=1e-6)


def test_components_with_one_mean_are_found():
    def wide_and_narrow(rng, shape):
        return rng.normal(size=shape) * rng.choice([1, 10], shape)

    fit = simulated(wide_and_narrow, 98, 200)
    assert share(fit, "mixture") >= 0.95
    assert fit["mixture_sd"].max("component").median() == pytest.approx(10, rel=0.1)
    assert fit["mixture_sd"].min("component").median() == pytest.approx(1, rel=0.1)


def test_a_neuron_that_cannot_be_fitted_says_why_and_harms_no_other():
    good = np.random.default_rng(0).poisson(4, 30)
    few = np.where(np.arange(30) < 5, good, np.nan)
    x = as_neurons([np.full(30, 0.1), np.arange(30) == 7, np.full(30, np.nan), few, good])
    with pytest.warns(RuntimeWarning, match="4 of 5 results are NaN.* The first: constant"):
        fit = x.noise.fit()
    reasons = ["constant", "only one trial differs", "no trials", "fewer than 6 trials", "ok"]
    assert fit["status"].values.tolist() == reasons
    assert fit["n_trials"].values.tolist() == [30, 30, 0, 5, 30]
    assert (fit["best"][:4] == "none").all()
    assert fit["aic"][:, :4].isnull().all()
    assert fit.isel(neuron=[4]).identical(x[4:].noise.fit())


def test_underdispersed_counts_reach_the_poisson_limit():
    fit = as_neurons([np.repeat([2, 3, 4], 10)]).noise.fit().squeeze()
    assert fit["negative_binomial_dispersion"] == 0
    worse = fit["aic"].sel(family="negative_binomial") - fit["aic"].sel(family="poisson")
    assert worse == pytest.approx(2)


def test_drawing_stops_once_the_verdict_is_clear():
    fit = simulated(samples.dropout_counts, 98, 5, n_draws=10**7, kind="counts")
    assert ((fit["p_mixture"] > 0.005) & (fit["p_mixture"] < 0.05)).all()


def test_kind_and_step_override_what_is_recognised():
    counts = as_neurons(np.random.default_rng(0).poisson(4, (3, 30)))
    rounded = (counts / 0.3).round(5).astype(np.float16)
    assert rounded.noise.fit(step=1 / 0.3)["aic"].equals(counts.noise.fit()["aic"])
    large = counts + 50_000
    assert large.noise.fit(families="poisson", kind="counts")["poisson_mean"].min() > 50_000
    continuous = as_neurons(np.random.default_rng(0).lognormal(size=(2, 30)))
    assert (continuous.noise.fit(families="poisson")["status"] == "not counts").all()
    with pytest.raises(ValueError, match="not counts times a constant"):
        continuous.noise.fit(kind="counts")
    for unit in (-1, 1e9):
        with pytest.raises(ValueError, match="Counts must lie between 0 and"):
            (counts * unit).noise.fit(step=1)


def test_the_seed_moves_only_the_p_values():
    x = as_neurons(samples.assorted(np.random.default_rng(0), (60, 30)))
    first, again, other = (
        x.noise.fit(n_draws=np.int32(200), seed=seed) for seed in np.array([0, 0, 1])
    )
    assert first.identical(again)
    assert first["aic"].equals(other["aic"])
    moved = first["p_mixture"] != other["p_mixture"]
    assert moved[first["step"].isnull()].any()
    assert moved[first["step"].notnull()].any()


@pytest.mark.parametrize("mean", [0.7, 4])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda rates: rates.round(1),
        lambda rates: rates.round(4),
        lambda rates: rates.astype(np.float16),
        lambda rates: rates * np.random.default_rng(1).normal(1, 4e-4, rates.shape),
    ],
    ids=["one decimal", "four decimals", "float16", "timing jitter"],
)
def test_imprecise_rates_are_still_counts(mean, spoil):
    counts = as_neurons(np.random.default_rng(0).poisson(mean, (40, 98)))
    rates = counts.copy(data=spoil(counts.values / 0.3))
    found, expected = (each.noise.fit(n_draws=99) for each in (rates, counts))
    np.testing.assert_allclose(found["step"], 1 / 0.3, rtol=0.01)
    np.testing.assert_array_equal(found["aic"], expected["aic"])


def test_two_tight_clumps_are_not_imprecise_counts():
    rng = np.random.default_rng(0)
    clumps = rng.integers(2, size=(2, 60)) + np.array([[0], [1]])
    found = as_neurons(clumps * rng.normal(5, 0.01, (2, 60))).noise.fit(n_draws=99)
    assert found["step"].isnull().all()
    assert (found["best"] == "mixture").all()


def test_rates_from_stimuli_of_different_lengths_are_counted_in_their_own_steps():
    values = np.random.default_rng(0).poisson(2, (3, 40, 20))
    counts = xr.DataArray(values, dims=("stimulus", "trial", "neuron"))
    seconds = xr.DataArray([0.25, 0.3, 0.5], dims="stimulus")
    found, expected = (each.noise.fit("all", n_draws=99) for each in (counts / seconds, counts))
    np.testing.assert_allclose(found["step"] * seconds, 1)
    np.testing.assert_array_equal(found["aic"], expected["aic"])


@pytest.mark.parametrize("n_trials", [30, 98])
def test_dropout_of_a_broad_response_is_not_taken_for_a_lognormal(n_trials):
    rng = np.random.default_rng(0)
    kept = rng.random((100, n_trials)) < 0.5
    responses = np.maximum(rng.normal(1.5, 1, kept.shape), 0) * kept
    result = xr.DataArray(responses, dims=("neuron", "trial")).noise.fit(n_draws=200)
    assert result["dropout_like"].all()
