"""The normal distribution, of exact values and of values known only to lie in a bin."""

import math

from labeledsim.kernels.compiling import inner
from labeledsim.kernels.types import Floats

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
ROUNDING_VARIANCE = 1 / 12
"""In squared bins. Bins cannot resolve a narrower Gaussian, so it is the floor for counts."""
_FAR = 30.0
"""Beyond this z-score, erfc nears underflow."""


@inner
def moments(values: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return the number of trials, their mean and their maximum-likelihood variance."""
    n = total = squares = 0.0
    for i in range(len(values)):
        n, total = n + weights[i], total + weights[i] * values[i]
    mean = total / n
    for i in range(len(values)):
        squares += weights[i] * (values[i] - mean) ** 2
    return n, mean, squares / n


@inner
def log_between(low: float, high: float) -> float:
    """Return the log-probability that a standard normal lies between two z-scores."""
    if low + high < 0:
        low, high = -high, -low
    if low < _FAR:
        return math.log((math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2)
    near, far = _log_far_tail(low), _log_far_tail(high)
    return near + math.log1p(-math.exp(far - near))


@inner
def _log_far_tail(z: float) -> float:
    s = 1 / (z * z)
    return -z * z / 2 - LOG_ROOT_2PI + math.log((1 - s * (1 - 3 * s * (1 - 5 * s))) / z)


@inner
def fit_intervals(
    low: Floats, high: Floats, weights: Floats, mean: float, sd: float, least_sd: float
) -> tuple[float, float, float]:
    """Improve a mean and SD for values in intervals, and return the log-likelihood with them.

    This is Newton's method on z = slope · (edge - mean) - offset, where the problem is concave.
    """
    offset, slope, steepest = 0.0, 1 / max(sd, least_sd), 1 / least_sd
    best, best_offset, best_slope = -math.inf, offset, slope
    for _ in range(100):
        loglik = g_o = g_s = h_oo = h_os = h_ss = 0.0
        for i in range(len(weights)):
            a, b = low[i] - mean, high[i] - mean
            z_a, z_b = slope * a - offset, slope * b - offset
            log_p = log_between(z_a, z_b)
            f_a = math.exp(-z_a * z_a / 2 - LOG_ROOT_2PI - log_p)
            f_b = math.exp(-z_b * z_b / 2 - LOG_ROOT_2PI - log_p)
            d_o, d_s = f_a - f_b, b * f_b - a * f_a
            loglik += weights[i] * log_p
            g_o, g_s = g_o + weights[i] * d_o, g_s + weights[i] * d_s
            h_oo += weights[i] * (d_o * d_o + z_b * f_b - z_a * f_a)
            h_os += weights[i] * (d_o * d_s - b * z_b * f_b + a * z_a * f_a)
            h_ss += weights[i] * (d_s * d_s + b * b * z_b * f_b - a * a * z_a * f_a)
        if not loglik >= best:
            offset, slope = (offset + best_offset) / 2, (slope + best_slope) / 2
            continue
        best, best_offset, best_slope = loglik, offset, slope
        move_s = (h_oo * g_s - h_os * g_o) / (h_oo * h_ss - h_os * h_os)
        move_s = min(max(move_s, -slope / 2), steepest - slope)
        move_o = (g_o - h_os * move_s) / h_oo
        if not g_o * move_o + g_s * move_s > 1e-7:
            break
        offset, slope = offset + move_o, slope + move_s
    return best, mean + best_offset / best_slope, 1 / best_slope
