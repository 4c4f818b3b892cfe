"""Fits to continuous samples, given as the sorted rows of a matrix."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.noise.distributions.families import FIT_SIZE, GAUSSIAN, LOGNORMAL, MIXTURE
from labeledsim.kernels.noise.distributions.lanes import (
    LN2,
    WIDTH,
    exp2,
    highest,
    lane,
    log2,
    spread,
    with_lane,
)
from labeledsim.kernels.noise.distributions.mixture import Search, fit_mixture
from labeledsim.kernels.noise.distributions.normal import LOG_ROOT_2PI, moments
from labeledsim.kernels.types import Floats

GAPS = (0.04, 100.0)
"""The bounds, in SDs, on how far a shift lifts the lowest value above zero.

The likelihood grows without limit as the gap closes, and the family turns Gaussian as it widens.
"""


def fit_continuous(family: int, samples: Floats) -> Floats:
    """Return (sample, fit), which is NaN for the families of counts."""
    fits = np.full((len(samples), FIT_SIZE), np.nan)
    if family == GAUSSIAN:
        fits[:, :3] = fit_gaussians(samples)
    elif family == MIXTURE:
        fits[:] = fit_mixtures(samples, Search())
    elif family == LOGNORMAL:
        shifts, shifted = np.zeros(len(samples)), samples[:, 0] <= 0
        shifts[shifted] = best_shifts(samples[shifted])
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
        fits[at, 0], mixture = fit_mixture(samples[at], weights, False, search, -math.inf)
        for number, parameter in enumerate(mixture):
            fits[at, 1 + number] = parameter
    return fits


@compiled
def best_shifts(samples: Floats) -> Floats:
    """Return what to add to each sample to make it most nearly log-normal."""
    shifts, weights = np.empty(len(samples)), np.ones(samples.shape[1])
    heights = np.empty(samples.shape[1], np.float32)
    for at, sample in enumerate(samples):
        sd = math.sqrt(moments(sample, weights)[2])
        for i, value in enumerate(sample):
            heights[i] = (value - sample[0]) / sd
        shifts[at] = sd * _best_gap(heights) - sample[0]
    return shifts


@inner
def _best_gap(heights: Floats) -> float:
    """Maximise the profile likelihood on ever finer grids of log₂ gap."""
    # A narrow gap would make a spike of tied zeros, sharper than the mixture is allowed to be.
    tied = (np.count_nonzero(heights == 0) - 1) / len(heights)
    low, high = math.log2(max(GAPS[0], tied)), math.log2(GAPS[1])
    best, grid = low, spread(0.0)
    for _ in range(5):
        for at in range(WIDTH):
            grid = with_lane(grid, at, low + (high - low) * at / (WIDTH - 1))
        inverse = exp2(0 - grid)
        middle = log2(1 + heights[len(heights) // 2] * inverse)
        total = squares = spread(0.0)
        for height in heights:
            deviation = log2(1 + height * inverse) - middle
            total, squares = total + deviation, squares + deviation * deviation
        mean = total / len(heights)
        variance = squares / len(heights) - mean * mean
        at, _ = highest(0 - grid - middle - mean - 0.5 * log2(variance))
        best = lane(grid, at)
        low, high = lane(grid, max(at - 1, 0)), lane(grid, min(at + 1, WIDTH - 1))
    return math.exp(best * LN2)
