import numba
import numpy as np

from labeledsim.kernels.noise.distributions.vectorised import exp2, log2


@numba.njit
def powers_and_logarithms(values):
    found = np.empty((2, len(values)))
    for at, value in enumerate(values):
        found[0, at], found[1, at] = exp2(value), log2(exp2(value) * np.float32(3))
    return found


def test_exponential_and_logarithm_are_as_good_as_float32():
    values = np.linspace(-60, 60, 10_001).astype(np.float32).astype(float)
    powers, logarithms = powers_and_logarithms(values.astype(np.float32))
    np.testing.assert_allclose(powers, 2**values, rtol=3e-7)
    np.testing.assert_allclose(logarithms, values + np.log2(3), rtol=2e-7, atol=5e-7)
