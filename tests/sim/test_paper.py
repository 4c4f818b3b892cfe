"""The results of Giaffar, Rullán Buxó and Aoi (2024), sections 2 and 4 and SM2."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import brentq
from scipy.stats import ortho_group

import labeledsim as ls

BASIS = null_space(np.ones((1, 31))) @ ortho_group.rvs(30, random_state=0)
FLAT = np.ones(10)


def made_of(directions, singular_values):
    rotation = ortho_group.rvs(len(singular_values), random_state=1)
    return ls.from_array(directions * singular_values @ rotation)


def sharing(shared, sigma_x, sigma_y):
    """Two populations whose dimensions coincide where ``shared`` and are otherwise orthogonal."""
    own = BASIS[:, :10]
    return made_of(own, sigma_x), made_of(np.where(shared, own, BASIS[:, 10:20]), sigma_y)


def equation_2(shared, sigma_x, sigma_y):
    x, y = sigma_x**2, sigma_y**2
    return (x * y)[shared].sum() * x.sum() * y.sum() / (x @ x) / (y @ y)


spectra = st.lists(st.floats(0.1, 10), min_size=10, max_size=10).map(np.array)
subsets = st.lists(st.booleans(), min_size=10, max_size=10).map(np.array)


@given(subsets, spectra, spectra)
def test_equation_2(shared, sigma_x, sigma_y):
    x, y = sharing(shared, sigma_x, sigma_y)
    np.testing.assert_allclose(x.sim.ensd(y), equation_2(shared, sigma_x, sigma_y), 1e-10, 1e-10)


@pytest.mark.parametrize("r", range(11))
def test_equation_3_flat_spectra_count_the_shared_dimensions(r):
    x, y = sharing(np.arange(10) < r, 3 * FLAT, FLAT / 7)
    np.testing.assert_allclose(x.sim.ensd(y), r, atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 0.3, 0.75, 1])
def test_partly_shared_dimensions_give_alpha_r(alpha):
    tilted = alpha**0.5 * BASIS[:, :4] + (1 - alpha) ** 0.5 * BASIS[:, 10:14]
    x, y = made_of(BASIS[:, :10], FLAT), made_of(np.hstack([tilted, BASIS[:, 20:26]]), FLAT)
    np.testing.assert_allclose(x.sim.ensd(y), alpha * 4, atol=1e-10)


def test_table_1():
    def decay(rate):
        return np.exp(-rate * np.arange(10))

    def ensd(shared, sigma):
        x, y = sharing(shared, sigma, sigma)
        return x.sim.ensd(y).item()

    every, top = np.ones(10, bool), np.arange(10) < 5
    assert [ensd(each, FLAT) for each in (every, top, ~top)] == pytest.approx([10, 5, 5])
    # The paper does not give its decay rate, so take the one at which equation 2 gives its 3.4.
    sigma = decay(brentq(lambda rate: equation_2(every, decay(rate), decay(rate)) - 3.4, 0, 1))
    assert ensd(every, sigma) == pytest.approx(3.4)
    # Its 3.1 and 0.1 would have to sum to 3.4, so these two follow the equation instead.
    for shared in (top, ~top):
        assert ensd(shared, sigma) == pytest.approx(equation_2(shared, sigma, sigma))


@given(st.integers(0, 2**16), st.lists(st.integers(1, 30), min_size=3, max_size=3))
def test_identities_bound_and_triangle_inequality(seed, widths):
    rng = np.random.default_rng(seed)
    x, y, z = (ls.from_array(rng.normal(size=(8, n)) * rng.exponential(size=n)) for n in widths)
    pr = x.sim.participation_ratio()
    np.testing.assert_allclose(x.sim.ensd(x.copy()), pr, 1e-10)
    assert x.sim.ensd(y) <= np.sqrt(pr * y.sim.participation_ratio()) * (1 + 1e-12)
    np.testing.assert_allclose(x.sim.distance(y), y.sim.distance(x), 1e-10)
    assert x.sim.distance(z) <= x.sim.distance(y) + y.sim.distance(z) + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
def test_chance_is_the_mean_over_every_shuffling(center):
    a, b = np.random.default_rng(0).normal(2, 1, (2, 5, 4))
    x = ls.from_array(a)
    shuffled = [
        x.sim.cka(ls.from_array(b[list(order)]), center=center)
        for order in itertools.permutations(range(5))
    ]
    chance = x.sim.compare(ls.from_array(b), center=center)["chance"]
    np.testing.assert_allclose(chance, np.mean(shuffled), 1e-10)
