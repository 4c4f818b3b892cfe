import numpy as np
import pytest

from labeledsim.kernels.noise.distributions.lattice import count_steps, offset_steps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mean", [0.3, 5, 300, 8000])
@pytest.mark.parametrize("unit", [1, 1 / 0.3, 1e-12, 7e11])
def test_the_step_is_the_greatest_common_divisor(unit, mean, dtype):
    counts = np.random.default_rng(0).poisson(mean, (200, 40))
    rates = (counts * unit).astype(dtype).astype(float)
    np.testing.assert_allclose(count_steps(rates), unit * np.gcd.reduce(counts, axis=1), rtol=2e-7)


def test_the_step_need_not_occur_as_a_gap():
    rows = np.array([[0, 6, np.nan, 10, 15, 25]])
    assert count_steps(rows * 0.1) == pytest.approx([0.1])


@pytest.mark.parametrize("n_events", [2, 3, 4, 30])
def test_continuous_values_are_rarely_taken_for_counts(n_events):
    rows = np.pad(np.random.default_rng(0).lognormal(size=(5000, n_events)), ((0, 0), (0, 20)))
    assert np.isfinite(count_steps(rows)).mean() <= 0.002


def test_an_offset_is_allowed_only_on_request():
    rows = np.random.default_rng(0).poisson(4, (20, 50)) / 0.3 - 11.1
    assert np.isnan(count_steps(rows)).all()
    np.testing.assert_allclose(offset_steps(rows, rows.min(axis=1)), 1 / 0.3)


def test_one_huge_count_does_not_blur_the_small_ones():
    assert count_steps(np.array([[0, 1, 2, 3, 4, 5, 5000.0]])) == [1]
