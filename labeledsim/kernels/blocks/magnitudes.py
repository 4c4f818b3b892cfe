"""How large and how small responses may be."""

import numpy as np

from labeledsim.kernels.types import Floats

SMALLEST, LARGEST = 2.0**-48, 2.0**45
"""Products of magnitudes between these neither overflow nor underflow in float32."""
_TRACE_LIMIT = 1e140
_PEAK_LIMIT = 1e120
"""Far beyond the stated range, but float64 still holds the squares."""
_OUT_OF_RANGE = (
    "The responses are too large or too small for float64 to hold their products. "
    "Rescale them to lie between 1e-60 and 1e60; no measure depends on the unit."
)


def check_range(trace: Floats) -> None:
    """Refuse a population by the sum of its squared responses."""
    _check(trace, _TRACE_LIMIT)


def check_neurons(values: Floats) -> None:
    """Refuse any neuron of (row, neuron) by its largest magnitude. NaN is passed over."""
    peak = np.maximum(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    _check(peak, _PEAK_LIMIT)


def bring_into_range(values: Floats, peak: Floats) -> None:
    """Refuse huge neurons, and enlarge tiny ones, in place, until their squares do not vanish.

    They still add nothing beside a neuron of ordinary size. But a population of them alone is then
    refused by ``check_range``, and not taken to be constant.
    """
    if (tiny := (peak > 0) & (peak < 1 / _PEAK_LIMIT)).any():
        values.mT[:, tiny] /= _PEAK_LIMIT * peak[tiny, None]
    _check(peak[~tiny], _PEAK_LIMIT)


def safe_in_float32(peak: Floats) -> bool:
    return bool(np.all((peak == 0) | ((peak > SMALLEST) & (peak < LARGEST))))


def _check(sizes: Floats, limit: float) -> None:
    sizes = np.asarray(sizes, np.float64)
    if not np.all((sizes == 0) | ((sizes >= 1 / limit) & (sizes <= limit))):
        raise ValueError(_OUT_OF_RANGE)
