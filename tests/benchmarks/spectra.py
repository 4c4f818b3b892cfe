"""Recordings whose signal has a known spectrum, under many kinds of noise."""

import numpy as np

import labeledsim as ls

NOISES = "white", "steep", "aligned"
"""Noise with the exponent 0; 0.7 along random axes; and 0.5 along the axes of the signal."""
MESSES = (
    *("ragged", "run baselines", "ragged, drift", "shared gain", "few shared", "like the signal"),
    *("unequal variances", "Poisson", "heavy tails"),
)


def power_law(exponent, size):
    values = np.arange(1.0, size + 1) ** -exponent
    return values / values.mean()


def broken(size):
    """Return eigenvalues with exponent 0.5 up to rank 10, and 1.5 beyond."""
    ranks = np.arange(1.0, size + 1)
    values = np.minimum(ranks**-0.5, 10 * ranks**-1.5)
    return values / values.mean()


def recording(rng, eigenvalues, n_stimuli, kind="white", noise=4.0):
    """Draw stimuli for neurons whose signal has exactly these eigenvalues.

    ``noise`` is the variance of a trial's noise, as a multiple of the signal's.
    """
    n = len(eigenvalues)
    gains = np.exp(rng.normal(size=n) * 0.7 * (kind in ("unequal variances", "Poisson")))
    axes = np.linalg.qr(gains[:, None] * rng.normal(size=(n, n)))[0].T
    loadings = np.sqrt(eigenvalues)[:, None] * axes
    scores = rng.normal(size=(n_stimuli, n))
    if kind == "heavy tails":
        scores = rng.standard_t(5, scores.shape) * np.sqrt(3 / 5)
    values = with_noise(rng, scores @ loadings, loadings, kind, noise)
    return ls.from_array(values, dims=("stimulus", "trial", "neuron"))


def sample(rng, exponent, n_stimuli, n_neurons, kind, n_trials=None, noise=2.0):
    """Draw neurons from a population with a power law. Also return its components, as columns."""
    basis = np.linalg.qr(np.c_[np.ones(n_stimuli), rng.normal(size=(n_stimuli,) * 2)])[0][:, 1:]
    shares = power_law(exponent, n_stimuli - 1) / (n_stimuli - 1)
    loadings = np.sqrt(shares)[:, None] * rng.normal(size=(n_stimuli - 1, n_neurons))
    if kind in ("unequal variances", "Poisson"):
        loadings *= np.exp(0.4 * rng.normal(size=n_neurons))
    values = with_noise(rng, np.sqrt(n_stimuli) * basis @ loadings, loadings, kind, noise, n_trials)
    return ls.from_array(values, dims=("stimulus", "trial", "neuron")), basis


def with_noise(rng, signal, loadings, kind, noise, n_trials=None):
    """Return (stimulus, trial, neuron): by default 2 trials, or 2 to 6 if they are ragged."""
    ragged = kind in ("ragged", "run baselines", "ragged, drift")
    (n_stimuli, n), signal, sd = signal.shape, signal[:, None], signal.std(axis=0)
    shape = n_stimuli, n_trials or (6 if ragged else 2), n
    if kind == "Poisson":
        # A mean of 4 SDs, so that rates are hardly ever cut off at zero.
        return rng.poisson((signal + 4 * sd).clip(0), shape).astype(float)
    errors = rng.normal(size=shape)
    if kind in ("steep", "aligned"):
        exponent, axes = (0.5, loadings) if kind == "aligned" else (0.7, rng.normal(size=(n, n)))
        errors = errors * np.sqrt(power_law(exponent, n)) @ np.linalg.qr(axes.T)[0].T
    elif kind in ("few shared", "like the signal"):
        axes = loadings if kind == "like the signal" else rng.normal(size=(3, n)) / np.sqrt(3)
        shared = rng.normal(size=(*shape[:2], len(axes))) @ axes
        errors = np.sqrt(0.8) * errors + np.sqrt(0.2) * shared
    elif kind == "shared gain":
        errors = 0.8 * errors + 0.3 * rng.normal(size=(*shape[:2], 1)) * (signal + 2 * sd)
    elif kind == "unequal variances":
        errors *= sd * np.exp(0.3 * rng.normal(size=n))
    elif kind == "heavy tails":
        errors = rng.standard_t(5, shape) * np.sqrt(3 / 5)
    values = signal + np.sqrt(noise) * errors
    if kind == "run baselines":
        values += rng.normal(size=shape[1:])
        lost = rng.random(shape[:2]) < 0.2
        lost[lost.sum(axis=1) > shape[1] - 2] = False
        values[lost] = np.nan
    elif ragged:
        if kind == "ragged, drift":
            values += np.linspace(0, 1, shape[1])[:, None] * rng.normal(size=n)
        values[np.arange(shape[1]) >= rng.integers(2, shape[1] + 1, (n_stimuli, 1))] = np.nan
    return values


def cvpca(x):
    """Return the exponent of Stringer et al. (2019), fitted over ranks 5 to 50."""
    a, b = (x - x.mean("stimulus")).transpose("trial", ...).values
    axes = np.linalg.svd(a, full_matrices=False)[2][4:50].T
    variances, ranks = abs(np.sum((a @ axes) * (b @ axes), axis=0)), np.arange(5, 51)
    return -np.polyfit(np.log(ranks), np.log(variances), 1, w=ranks**-0.5)[0]


def self_overlaps(x, basis, count=10):
    """Return the squared cosines of the trial means' leading components with the true ones."""
    means = np.nanmean(x.values, axis=1)
    vectors = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[0]
    return np.sum(vectors[:, :count] * basis[:, :count], axis=0) ** 2
