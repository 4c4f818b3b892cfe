"""The quick tests against a plain bootstrap: NumPy's draws, every one of them fitted in full."""

import numpy as np
import pytest

from labeledsim.kernels.noise.distributions.bootstrap import bootstrap_p_values
from labeledsim.kernels.noise.distributions.continuous import best_shifts, fit_continuous
from labeledsim.kernels.noise.distributions.counts import fit_counts
from labeledsim.kernels.noise.distributions.families import (
    GAUSSIAN,
    LOGNORMAL,
    MIXTURE,
    NEGATIVE_BINOMIAL,
    POISSON,
)
from labeledsim.kernels.noise.distributions.tables import table_p_values

N_DRAWS = 4000
LEVELS = np.array([0.5, 0.05, 0.01])


def ratios(fit, null, draws):
    draws = np.sort(draws).astype(float)
    return fit(MIXTURE, draws)[:, 0] - fit(null, draws)[:, 0]


def assert_alike(found, expected):
    """Allow 3.5 standard errors of the difference of two bootstraps."""
    error = np.sqrt(2 * expected * (1 - expected) / N_DRAWS)
    np.testing.assert_array_less(abs(found - expected), 3.5 * error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "sigma", "shifted"),
    [(30, 0, False), (17, 0, False), (30, 0.4, False), (35, 1, False), (30, 0.7, True)],
)
def test_shared_tables_agree_with_a_bootstrap_of_one_neuron(n, sigma, shifted):
    z = np.random.default_rng(0).normal(size=(N_DRAWS, n))
    draws = 40 * np.exp(sigma * z) - 1000 * shifted if sigma else 3 + 0.01 * z
    critical = np.quantile(
        ratios(fit_continuous, LOGNORMAL if sigma else GAUSSIAN, draws), 1 - LEVELS
    )
    found = table_p_values(critical, np.full(3, sigma), np.full(3, shifted), n, N_DRAWS, 1)
    assert_alike(found, LEVELS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("null", "parameters", "draw"),
    [
        (POISSON, (1.5, 0), lambda rng, shape: rng.poisson(1.5, shape)),
        (NEGATIVE_BINOMIAL, (8, 0.25), lambda rng, shape: rng.negative_binomial(4, 1 / 3, shape)),
        (GAUSSIAN, (3, 2), lambda rng, shape: np.rint(rng.normal(3, 2, shape))),
        (LOGNORMAL, (2, 0.6), lambda rng, shape: np.rint(rng.lognormal(2, 0.6, shape))),
    ],
)
def test_counts_agree_with_a_bootstrap_that_takes_no_short_cuts(null, parameters, draw):
    draws = draw(np.random.default_rng(0), (N_DRAWS, 40))
    critical = np.quantile(ratios(fit_counts, null, draws), 1 - LEVELS)
    three = np.tile(np.sort(abs(draws[0])).astype(float), (3, 1))
    fits, never_clear = np.tile([0.0, *parameters], (3, 1)), np.nan
    test = np.full(3, True), N_DRAWS, never_clear, np.uint64(0)
    assert_alike(bootstrap_p_values(three, np.full(3, null), fits, critical, *test), LEVELS)


@pytest.mark.parametrize("n", [7, 30, 900])
@pytest.mark.parametrize("sigma", [0.01, 0.5, 3])
def test_draws_get_the_shifted_likelihood_that_data_would(n, sigma):
    draws = np.sort(np.random.default_rng(0).lognormal(0, sigma, (200, n)))
    draws -= draws[:, 1:2]
    expected = fit_continuous(LOGNORMAL, draws)[:, 0]
    np.testing.assert_allclose(best_shifts(draws)[1], expected, atol=0.02)
