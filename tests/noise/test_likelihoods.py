"""Each family's fit against SciPy, statsmodels and scikit-learn."""

import numpy as np
import pytest
from scipy import optimize, stats

from tests.noise import oracles, samples


def fitted(make, shape=(12, 40), seed=0):
    values = make(np.random.default_rng(seed), shape)
    fit = samples.as_neurons(values).noise.fit(n_draws=19)
    return [(sample, fit.isel(neuron=at)) for at, sample in enumerate(values)]


def loglik(fit, family):
    return fit["loglik"].sel(family=family).item()


def parameters(fit, family, *names):
    return [fit[f"{family}_{name}"].values for name in names]


def in_bins(cdf, counts):
    with np.errstate(divide="ignore"):
        return np.log(cdf(counts + 0.5) - cdf(counts - 0.5)).sum()


def assert_is_maximum(found, function, at):
    assert found == pytest.approx(function(at), abs=1e-6)
    climbed = optimize.minimize(lambda point: -function(point), at, method="Nelder-Mead")
    assert -climbed.fun < found + 1e-3


def test_gaussian_and_lognormal_are_scipys():
    for sample, fit in fitted(samples.lognormal):
        normal, (sigma, _, scale) = stats.norm.fit(sample), stats.lognorm.fit(sample, floc=0)
        assert parameters(fit, "gaussian", "mean", "sd") == pytest.approx(normal)
        assert loglik(fit, "gaussian") == pytest.approx(stats.norm.logpdf(sample, *normal).sum())
        found = parameters(fit, "lognormal", "mu", "sigma", "shift")
        assert found == pytest.approx([np.log(scale), sigma, 0])
        expected = stats.lognorm.logpdf(sample, sigma, 0, scale).sum()
        assert loglik(fit, "lognormal") == pytest.approx(expected)
        np.testing.assert_allclose(fit["aic"] + 2 * fit["loglik"], [4, 10, 4, np.nan, np.nan])


@pytest.mark.parametrize("make", [samples.shifted_lognormal, samples.dropout])
def test_the_shift_is_the_best_within_its_bounds_and_aic_counts_it(make):
    for sample, fit in fitted(make):
        mu, sigma, shift = parameters(fit, "lognormal", "mu", "sigma", "shift")
        found = loglik(fit, "lognormal")
        assert found == pytest.approx(stats.lognorm.logpdf(sample, sigma, -shift, np.exp(mu)).sum())
        least = max(0.04, np.mean(sample == sample.min()) - 1 / len(sample))
        logs = np.log(sample - sample.min() + sample.std() * np.geomspace(least, 100, 999)[:, None])
        profile = stats.norm.logpdf(logs.T, logs.mean(axis=1), logs.std(axis=1)) - logs.T
        assert found == pytest.approx(profile.sum(axis=0).max(), abs=1e-3)
        assert fit["aic"].sel(family="lognormal") == pytest.approx(6 - 2 * found)
        assert fit["n_trials"] == len(sample)


@pytest.mark.slow
def test_the_mixture_is_at_least_scikit_learns():
    makers = samples.gaussian, samples.lognormal, samples.six_sds_apart, samples.dropout
    wins = []
    for sample, fit in (pair for make in makers for pair in fitted(make, (50, 30))):
        weight, mean, sd = parameters(fit, "mixture", "weight", "mean", "sd")
        density = stats.norm.pdf(sample[:, None], mean, sd) @ weight
        assert loglik(fit, "mixture") == pytest.approx(np.log(density).sum())
        assert mean[0] <= mean[1]
        assert sd.min() >= 0.0999999 * sample.std()
        theirs = oracles.sklearn_mixture(sample, n_init=2, init_params="k-means++", tol=1e-4)
        wins.append(loglik(fit, "mixture") >= theirs)
    assert np.mean(wins) >= 0.99


def test_poisson_and_negative_binomial_are_scipys_and_statsmodels():
    for sample, fit in fitted(samples.negative_binomial):
        assert fit["poisson_mean"] == pytest.approx(sample.mean())
        expected = stats.poisson.logpmf(sample, sample.mean()).sum()
        assert loglik(fit, "poisson") == pytest.approx(expected)
        if sample.var() > sample.mean():
            theirs = oracles.statsmodels_negative_binomial(sample)
            assert loglik(fit, "negative_binomial") == pytest.approx(theirs.llf, abs=1e-5)
            assert fit["negative_binomial_dispersion"] == pytest.approx(theirs.params[1], rel=1e-2)


@pytest.mark.parametrize("make", [samples.poisson, samples.negative_binomial])
def test_counts_are_fitted_in_bins(make):
    for counts, fit in fitted(make, (4, 60)):

        def gaussian(at, counts=counts):
            sd = max(at[1], 12**-0.5)
            return in_bins(lambda edge: stats.norm.cdf(edge, at[0], sd), counts)

        def lognormal(at, counts=counts):
            sigma = max(at[1], 12**-0.5 / (counts.mean() + 0.5))
            return in_bins(lambda edge: stats.lognorm.cdf(edge, sigma, 0, np.exp(at[0])), counts)

        def mixture(at, counts=counts):
            weights, means = np.clip([at[0], 1 - at[0]], 0, 1), np.array(at[1:3])
            floor = np.maximum(np.minimum(means, 0.01 * counts.var()), 1 / 12)
            sds = np.maximum(at[3:], floor**0.5)
            return in_bins(lambda edge: stats.norm.cdf(edge[:, None], means, sds) @ weights, counts)

        weight, mean, sd = parameters(fit, "mixture", "weight", "mean", "sd")
        found = [loglik(fit, family) for family in ("gaussian", "lognormal", "mixture")]
        assert_is_maximum(found[0], gaussian, parameters(fit, "gaussian", "mean", "sd"))
        assert_is_maximum(found[1], lognormal, parameters(fit, "lognormal", "mu", "sigma"))
        assert_is_maximum(found[2], mixture, [weight[0], *mean, *sd])


def test_an_outlier_too_far_for_erfc_is_still_scored():
    counts = np.append(np.random.default_rng(0).poisson(2, 3000), 5000)
    fit = samples.as_neurons([counts]).noise.fit(families="gaussian").squeeze("neuron")
    normal = stats.norm(*parameters(fit, "gaussian", "mean", "sd"))
    near, far = normal.logsf(counts - 0.5), normal.logsf(counts + 0.5)
    assert loglik(fit, "gaussian") == pytest.approx((near + np.log(-np.expm1(far - near))).sum())
