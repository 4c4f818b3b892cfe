"""How well a variance is known, as the degrees of freedom of a t distribution."""

from collections.abc import Sequence

import numpy as np

from labeledsim.kernels.types import Floats


def freedom_of(squares: Floats, fourth_powers: Floats, count: Floats) -> Floats:
    """Take the sums over some effects. If a few are far the largest, they count as only a few."""
    spread = fourth_powers - squares**2 / count
    freedom: Floats = np.fmax(np.fmin(2 * squares**2 / spread.clip(0), count - 1), 1)
    return freedom


def standard_error(variance: Floats) -> Floats:
    # If an estimate cannot do without some one neuron or stimulus, the data rule out nothing.
    stderr: Floats = np.sqrt(np.where(np.isnan(variance), np.inf, variance))
    return stderr


def satterthwaite(variances: Sequence[Floats], freedoms: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return the standard error and the degrees of freedom of a sum of independent errors."""
    variance = sum(variances[1:], variances[0])
    parts = zip(variances, freedoms, strict=True)
    inverse = np.sum([(part / variance) ** 2 / freedom for part, freedom in parts], axis=0)
    return standard_error(variance), np.where(inverse > 0, 1 / inverse, 1)
