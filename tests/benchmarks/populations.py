"""Whole populations to record from, and the errors of estimates from such recordings."""

from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr

import labeledsim as ls


class Pair(NamedTuple):
    """A whole population, and the Gram matrix of what it is compared with."""

    population: xr.DataArray
    model: xr.DataArray

    @classmethod
    def of(cls, population, model):
        values = xr.DataArray(
            population.values, {"stimulus": population["stimulus"]}, ("stimulus", "neuron")
        )
        return cls(values, model.sim.gram())

    @property
    def size(self):
        return self.population.sizes["neuron"]

    def truth(self, correct="stimuli"):
        return self.population.sim.cka(self.model, correct=correct).item()

    def record(self, n_neurons, n_draws, rng):
        """Return independent recordings along a ``draw`` dim."""
        chosen = [rng.choice(self.size, n_neurons, replace=False) for _ in range(n_draws)]
        return self.population.isel(neuron=xr.DataArray(chosen, dims=("draw", "neuron")))


def gaussian_basis(n_stimuli):
    """Return fixed orthonormal patterns over the stimuli, all of them centred."""
    patterns = np.random.default_rng(0).normal(size=(n_stimuli, n_stimuli - 1))
    return np.linalg.qr(patterns - patterns.mean(axis=0))[0]


def gaussian(n_stimuli=600, size=20_000):
    """Gaussian neurons with eigenvalues 1/k, against a model with a partly shuffled spectrum."""
    rng, basis = np.random.default_rng(1), gaussian_basis(n_stimuli)
    scales = np.arange(1, n_stimuli) ** -0.5
    population = basis * scales @ rng.normal(size=(n_stimuli - 1, size))
    model = basis * scales * rng.lognormal(0, 0.4, n_stimuli - 1)
    return Pair.of(
        *(
            ls.from_array(each.astype("f4"), stimulus=range(n_stimuli))
            for each in (population, model)
        )
    )


def real_pairs(load):
    """Return each ResNet layer against each DINOv2 layer, and IT against V4."""
    layers, areas = load("vision_layers"), load("v4_it")
    names = dict.fromkeys(layers["layer"].values.tolist())
    resnet, dino = ([name for name in names if name.startswith(net)] for net in ("resnet", "dino"))
    pairs = {
        (a, b): Pair.of(layers[:, layers["layer"] == a], layers[:, layers["layer"] == b])
        for a, b in product(resnet, dino)
    }
    return pairs | {
        ("IT", "V4"): Pair.of(areas[:, areas["area"] == "IT"], areas[:, areas["area"] == "V4"])
    }


def with_noise(recordings, kind, repeats, rng):
    """Add trials whose noise has four times the signal's variance; ``repeats`` may be "ragged"."""
    signal = recordings.transpose("draw", "stimulus", "neuron").values[:, None]
    shape = (len(signal), 10 if repeats == "ragged" else repeats, *signal.shape[2:])
    variance = signal.var(axis=2).mean()
    if kind == "Poisson":
        # Neither an offset nor a common gain changes the truth.
        rates = signal - signal.min(axis=2, keepdims=True)
        values = rng.poisson(rates * rates.mean() / (4 * variance), shape).astype("f4")
    else:
        shared = rng.standard_normal((*shape[:3], 5), "f4") @ rng.standard_normal(
            (shape[0], 1, 5, shape[3]), "f4"
        )
        values = signal + (2 * variance) ** 0.5 * (
            shared / 5**0.5 + rng.standard_normal(shape, "f4")
        )
    if repeats == "ragged":
        counts = rng.integers(2, 11, (shape[0], 1, shape[2]))
        values[np.arange(10)[:, None] >= counts] = np.nan
    return xr.DataArray(
        values, {"stimulus": recordings["stimulus"]}, ("draw", "trial", "stimulus", "neuron")
    )


def estimates(pair, n_neurons, n_draws, *, noise=None, seed=0, **options):
    """Return ``cka_denoised`` of many recordings, a few at a time."""
    rng, results = np.random.default_rng([seed, n_neurons]), []
    for _ in range(n_draws):
        x = pair.record(n_neurons, 1, rng)
        x = (with_noise(x, *noise, rng) if noise else x).squeeze("draw")
        result = x.sim.cka_denoised(pair.model, population_size=pair.size, **options)
        results.append(result.assign(published=published(x, pair.model) if not noise else np.nan))
    return xr.concat(results, "draw")


def published(x, gram):
    """The moment estimator without self-normalising or a population size, clipped."""
    a, gram = (x - x.mean("stimulus")).values.astype(float), gram.values
    n, products = a.shape[1], a.T @ a
    distinct = np.sum(products**2) - np.sum(np.diag(products) ** 2)
    aligned = np.sum(a * (gram @ a)) / np.linalg.norm(gram)
    return np.clip(aligned / n / np.sqrt(distinct / (n * (n - 1))), 0, 1)


def rmse(values, truth):
    return float(np.sqrt(((values - truth) ** 2).mean()))


def coverage(results, truth):
    return float(((results["low"] <= truth) & (truth <= results["high"])).mean())


def self_overlaps(n_neurons, n_draws, n_stimuli=600):
    """Return the simulated and the predicted mean self-overlaps of the ten leading components."""
    rng, basis = np.random.default_rng([2, n_neurons]), gaussian_basis(n_stimuli)
    simulated, predicted = [], []
    for _ in range(n_draws):
        x = basis * np.arange(1, n_stimuli) ** -0.5 @ rng.normal(size=(n_stimuli - 1, n_neurons))
        vectors = np.linalg.svd(x, full_matrices=False)[0]
        simulated.append(np.sum(vectors[:, :10] * basis[:, :10], axis=0) ** 2)
        predicted.append(ls.from_array(x).sim.resolvable()["self_overlap"].values[:10])
    return np.array(simulated), np.array(predicted)
