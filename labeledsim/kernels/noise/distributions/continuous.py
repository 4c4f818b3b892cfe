"""Fits to continuous samples, given as the sorted rows of a matrix."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.noise.distributions.families import FIT_SIZE, GAUSSIAN, LOGNORMAL, MIXTURE
from labeledsim.kernels.noise.distributions.mixture import Search, fit_mixture
from labeledsim.kernels.noise.distributions.normal import LOG_ROOT_2PI, moments
from labeledsim.kernels.noise.distributions.vectorised import (
    LN2,
    ONE,
    WIDTH,
    argmax,
    exp2,
    fused,
    log2,
)
from labeledsim.kernels.types import Array, Floats

_GAPS = (0.04, 100.0)
"""The bounds, in SDs, on how far a shift lifts the lowest value above zero.

The likelihood grows without limit as the gap closes, and the family turns Gaussian as it widens.
"""
_GRID = np.dtype(
    [(name, "f4", WIDTH) for name in ("log_gap", "inverse", "middle", "total", "squares", "loglik")]
)


def fit_continuous(family: int, samples: Floats) -> Floats:
    """Return (sample, fit), which is NaN for the families of counts."""
    fits = np.full((len(samples), FIT_SIZE), np.nan)
    if family == GAUSSIAN:
        fits[:, :3] = fit_gaussians(samples)
    elif family == MIXTURE:
        fits[:] = fit_mixtures(samples, Search())
    elif family == LOGNORMAL:
        shifts, shifted = np.zeros(len(samples)), samples[:, 0] <= 0
        shifts[shifted] = best_shifts(samples[shifted])[0]
        fits[:, :3], fits[:, 3] = fit_lognormals(samples, shifts), shifts
    return fits


def fit_gaussians(samples: Floats) -> Floats:
    """Return the log-likelihood, mean and SD of each sample."""
    sd = samples.std(axis=1)
    loglik = -samples.shape[1] * (LOG_ROOT_2PI + 0.5 + np.log(sd))
    return np.stack([loglik, samples.mean(axis=1), sd], axis=1)


def fit_lognormals(samples: Floats, shifts: Floats) -> Floats:
    """Return the log-likelihood, μ and σ of each sample, given its shift."""
    least = samples[:, 0] + shifts
    # Relative to the least value, so that a narrow sample far from zero loses no digits.
    logs = np.log1p((samples - samples[:, :1]) / least[:, None])
    fits = fit_gaussians(logs)
    fits[:, 1] += np.log(least)
    fits[:, 0] -= samples.shape[1] * fits[:, 1]
    return fits


@compiled
def fit_mixtures(samples: Floats, search: Search) -> Floats:
    fits, weights = np.empty((len(samples), FIT_SIZE)), np.ones(samples.shape[1])
    for at in range(len(samples)):
        fits[at, 0], mixture = fit_mixture(samples[at], weights, search, -math.inf)
        for number, parameter in enumerate(mixture):
            fits[at, 1 + number] = parameter
    return fits


@compiled
def best_shifts(samples: Floats) -> Floats:
    """Return what to add to each sample to make it most nearly log-normal, and that log-likelihood.

    The latter comes from the search in float32, which is precise enough for simulated draws.
    """
    found, weights = np.empty((2, len(samples))), np.ones(samples.shape[1])
    heights, grids = np.empty(samples.shape[1], np.float32), np.empty(1, _GRID)
    for at in range(len(samples)):
        sample = samples[at]
        sd = math.sqrt(moments(sample, weights)[2])
        for i, value in enumerate(sample):
            heights[i] = (value - sample[0]) / sd
        gap, peak = _best_gap(heights, grids)
        found[0, at] = sd * gap - sample[0]
        found[1, at] = len(sample) * (LN2 * peak - math.log(LN2 * sd) - LOG_ROOT_2PI - 0.5)
    return found


@fused
def _best_gap(heights: Floats, grids: Array) -> tuple[float, float]:
    """Maximise the profile likelihood on ever finer grids of log₂ gap.

    Return the gap, and the log₂-likelihood for each trial, without its constants.
    """
    n_lowest = 0
    for height in heights:
        n_lowest += height == 0
    # A narrow gap would make a spike of tied zeros, sharper than the mixture is allowed to be.
    tied = (n_lowest - 1) / len(heights)
    low, high = math.log2(max(_GAPS[0], tied)), math.log2(_GAPS[1])
    grid, n, median = grids[0], np.float32(len(heights)), heights[len(heights) // 2]
    for _ in range(3):
        for k in range(WIDTH):
            grid.log_gap[k] = low + (high - low) * k / (WIDTH - 1)
            grid.inverse[k] = exp2(-grid.log_gap[k])
            grid.middle[k] = log2(ONE + median * grid.inverse[k])
            grid.total[k] = grid.squares[k] = 0
        for i in range(0, len(heights), 2):  # Singly, the loop is unrolled and not vectorised.
            one, other = heights[i], heights[i + 1] if i + 1 < len(heights) else median
            for k in range(WIDTH):
                u = log2(ONE + one * grid.inverse[k]) - grid.middle[k]
                v = log2(ONE + other * grid.inverse[k]) - grid.middle[k]
                grid.total[k] += u + v
                grid.squares[k] += u * u + v * v
        for k in range(WIDTH):
            mean = grid.total[k] / n
            spread = np.float32(0.5) * log2(grid.squares[k] / n - mean * mean)
            grid.loglik[k] = -grid.log_gap[k] - grid.middle[k] - mean - spread
        best = argmax(grid.loglik, WIDTH)
        low, high = grid.log_gap[max(best - 1, 0)], grid.log_gap[min(best + 1, WIDTH - 1)]
    # On finer grids the peak is so flat that rounding would choose. A parabola finds it instead.
    k, log_gap, peak = min(max(best, 1), WIDTH - 2), grid.log_gap[best], grid.loglik[best]
    rise, fall = grid.loglik[k] - grid.loglik[k - 1], grid.loglik[k] - grid.loglik[k + 1]
    if rise + fall > 0:
        spacing = grid.log_gap[1] - grid.log_gap[0]
        vertex = grid.log_gap[k] + spacing * (rise - fall) / (2 * (rise + fall))
        log_gap = min(max(vertex, low), high)
        t = (log_gap - grid.log_gap[k]) / spacing
        peak = grid.loglik[k] + t * (rise - fall - t * (rise + fall)) / 2
    return math.exp(log_gap * LN2), peak
