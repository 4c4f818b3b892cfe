"""Simulated recordings whose neurons share noise, as real ones do."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

DIMS = "stimulus", "trial", "neuron"
EQUAL, UNEQUAL = (5,) * 6, (3, 8, 4, 6, 3, 6)


def wander(rng, shape, memory):
    """Return (stimulus, trial, …) of variance 1, which forgets in ``memory`` presentations."""
    n_stimuli, n_trials, *rest = shape
    keep, fresh = np.exp(-1 / memory), rng.normal(size=(n_trials * n_stimuli, *rest))
    series = lfilter([np.sqrt(1 - keep**2)], [1, -keep], fresh[1:], 0, keep * fresh[:1])[0]
    return np.concatenate([fresh[:1], series]).reshape(n_trials, n_stimuli, *rest).swapaxes(0, 1)


def tuning(rng, clips, n_neurons):
    """Return rates about 3. Some stimuli drive all neurons, and each clip has a main axis."""
    n, n_clips = len(clips), clips.max() + 1
    logs = 0.3 * rng.normal(size=(n_clips, n_neurons))[clips] + 0.3 * rng.normal(size=(n, 1))
    logs += 0.3 * rng.normal(size=(n, n_neurons))
    logs += 0.3 * rng.normal(size=(n, 1)) * rng.normal(size=(n_clips, n_neurons))[clips]
    return 3 * np.exp(logs)


def recording(
    seed,
    n_neurons=100,
    n_trials=20,
    sizes=EQUAL,
    *,
    gain=0.0,
    factors=0.0,
    drift=0.0,
    along_clip=0.0,
    along_all=0.0,
    counts=True,
    lost=0.0,
):
    """Return Poisson counts, or responses with Gaussian noise of SD 1.

    ``gain`` is the SD of a shared log gain, and ``drift`` that of each neuron's own, which is slow
    and steps up halfway. ``factors`` is the SD that three added factors give a neuron. None of
    those knows the clips. ``along_clip`` and ``along_all`` add noise along the differences between
    a clip's exemplars, or between all stimuli, as a share of their SD.
    """
    rng, clips = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    shape, means = (len(clips), n_trials), tuning(rng, clips, n_neurons)
    later = np.sign(np.arange(n_trials) - n_trials / 2 + 0.25)[:, None]
    slow = wander(rng, (*shape, n_neurons), 4 * len(clips)) + later * rng.random(n_neurons)
    rates = means[:, None] * np.exp(gain * wander(rng, (*shape, 1), 5) + drift * slow)
    loadings = rng.normal([[1], [0], [0]], 0.6, (3, n_neurons)) / np.sqrt(2)
    rates += factors * wander(rng, (*shape, 3), 2) @ loadings
    classes = [(clips == clip, along_clip) for clip in range(len(sizes))]
    for members, share in (*classes, (clips >= 0, along_all)):
        differences = means[members] - means[members].mean(axis=0)
        mixes = rng.normal(size=(members.sum(), n_trials, members.sum()))
        rates[members] += share * mixes @ differences / np.sqrt(max(members.sum() - 1, 1))
    values = rng.poisson(rates.clip(0)) if counts else rates + rng.normal(size=rates.shape)
    values = np.where(rng.random(values.shape) < lost, np.nan, values)
    coords = {"stimulus": np.arange(len(clips)), "clip": ("stimulus", clips)}
    return xr.DataArray(values, coords, DIMS)


def side_by_side(seeds, **options):
    """Return a recording for each seed, as one whose coordinate ``run`` tells them apart."""
    each = [recording(seed, **options) for seed in seeds]
    runs = np.arange(len(each)).repeat(each[0].sizes["neuron"])
    return xr.concat(each, "neuron").assign_coords(run=("neuron", runs))


def two_families(seed, n_neurons=200, shape=(20, 20), *, memory=1, shared=0.5, effect=0.0):
    """Return responses with a coordinate ``eye``, and a fit whose families share different noise.

    Only ``effect`` makes the families differ in how they follow the eye.
    """
    rng, second = np.random.default_rng(seed), np.arange(n_neurons) % 2
    eye, state = wander(rng, (*shape, 1), memory), wander(rng, (*shape, 1), memory)
    values = rng.normal(size=(*shape, n_neurons)) + shared * state * (0.3 + second)
    values += eye * (rng.normal(0, 0.05, n_neurons) + effect * second)
    families = np.array(["gaussian", "mixture"], object)
    fit = xr.Dataset({"best": ("neuron", families[second])}, {"family": families})
    return xr.DataArray(values, {"eye": (DIMS[:2], eye[..., 0])}, DIMS), fit


def coupled_counts(seed, rate, n_neurons=100, *, gain=0.0, active=1.0):
    """Return tuned Poisson counts of 10 stimuli × 50 trials, silent but for a share ``active``."""
    rng = np.random.default_rng(seed)
    rates = rate * rng.lognormal(0, 0.3, (10, 1, n_neurons)) * rng.lognormal(0, gain, (10, 50, 1))
    return xr.DataArray(rng.poisson(rates * (rng.random(rates.shape) < active)), dims=DIMS)
