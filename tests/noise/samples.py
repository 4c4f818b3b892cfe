"""Simulated neurons whose true family is known."""

import numpy as np
import xarray as xr


def as_neurons(values):
    return xr.DataArray(np.asarray(values), dims=("neuron", "trial"))


def _spread(rng, low, high, shape):
    """Give each neuron its own parameter, evenly on a log scale."""
    return np.exp(rng.uniform(np.log(low), np.log(high), (shape[0], 1)))


def gaussian(rng, shape):
    return rng.normal(rng.uniform(-2, 8, (shape[0], 1)), 1, shape)


def lognormal(rng, shape, low=0.25, high=1.0):
    return rng.lognormal(0, _spread(rng, low, high, shape), shape)


def shifted_lognormal(rng, shape):
    return lognormal(rng, shape) - 1.5


def poisson(rng, shape, low=0.3, high=20.0):
    return rng.poisson(_spread(rng, low, high, shape), shape)


def negative_binomial(rng, shape):
    mean, size = _spread(rng, 1, 20, shape), _spread(rng, 1, 10, shape)
    return rng.negative_binomial(size, size / (size + mean), shape)


def z_scored_poisson(rng, shape):
    counts = poisson(rng, shape, 0.5)
    return (counts - counts.mean(axis=1, keepdims=True)) / counts.std(axis=1, keepdims=True)


def six_sds_apart(rng, shape):
    return gaussian(rng, shape) + 6 * rng.integers(2, size=shape)


def dropout(rng, shape):
    return rng.normal(5, 1, shape) * rng.integers(2, size=shape)


def dropout_counts(rng, shape):
    return rng.poisson(25, shape) * rng.integers(2, size=shape)


def assorted(rng, shape):
    makers = gaussian, lognormal, shifted_lognormal, poisson, negative_binomial, dropout
    parts = np.stack([make(rng, shape) for make in makers])
    return parts[np.arange(shape[0]) % len(makers), np.arange(shape[0])]


def student(rng, shape):
    return rng.standard_t(4, shape)


def skewed_tail(rng, shape):
    """Gaussian noise, and events that are mostly too small to see."""
    return rng.normal(size=shape) + rng.lognormal(-1, 1.5, shape)


def noisy_dropout(rng, shape):
    return rng.normal(size=shape) + 5 * rng.integers(2, size=shape)


def root_poisson(rng, shape):
    return np.sqrt(poisson(rng, shape))


def half_normal(rng, shape):
    return np.abs(rng.normal(size=shape))


def skewed_dropout(rng, shape):
    return rng.lognormal(size=shape) * rng.integers(2, size=shape)
