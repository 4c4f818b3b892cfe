import numba
import numpy as np

from labeledsim.kernels.noise.distributions.lanes import (
    exp2,
    highest,
    lane,
    log2,
    spread,
    with_lane,
)


@numba.njit
def in_lanes(values):
    found = np.empty((2, len(values)))
    for at, value in enumerate(values):
        lanes = with_lane(spread(-100.0), at % 8, value)
        found[0, at] = highest(exp2(lanes))[1]
        found[1, at] = lane(log2(exp2(lanes) * 3), at % 8)
    return found


def test_exponential_and_logarithm_are_as_good_as_float32():
    values = np.linspace(-60, 60, 10_001).astype(np.float32).astype(float)
    powers, logarithms = in_lanes(values)
    np.testing.assert_allclose(powers, 2**values, rtol=3e-7)
    np.testing.assert_allclose(logarithms, values + np.log2(3), rtol=2e-7, atol=5e-7)
