"""Whole populations to record from, and the errors of estimates from such recordings."""

import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import labeledsim as ls


class Pair(NamedTuple):
    """A whole population, and what it is compared with: as a Gram matrix, if that is smaller."""

    population: xr.DataArray
    model: xr.DataArray

    @classmethod
    def of(cls, population, model):
        values = xr.DataArray(
            population.values, {"stimulus": population["stimulus"]}, ("stimulus", "neuron")
        )
        return cls(values, model.sim.gram() if model.shape[0] < 2 * model.shape[1] else model)

    @property
    def size(self):
        return self.population.sizes["neuron"]

    def truth(self, correct="stimuli"):
        return self.population.sim.cka(self.model, correct=correct).item()

    def record(self, n_neurons, rng):
        return self.population[:, rng.choice(self.size, n_neurons, replace=False)]


def gaussian_basis(n_stimuli):
    """Return fixed orthonormal patterns over the stimuli, all of them centred."""
    patterns = np.random.default_rng(0).normal(size=(n_stimuli, n_stimuli - 1))
    return np.linalg.qr(patterns - patterns.mean(axis=0))[0]


def gaussian(n_stimuli=600, size=20_000, reweighted=False):
    """Gaussian neurons with eigenvalues 1/k, against a model that is they plus something unrelated.

    A ``reweighted`` model gives the population's own eigenvectors other weights, which is harder.
    """
    rng, basis = np.random.default_rng(1), gaussian_basis(n_stimuli)
    signal = basis * np.arange(1, n_stimuli) ** -0.5
    population = signal @ rng.normal(size=(n_stimuli - 1, size))
    model = np.hstack([signal, rng.permutation(signal)])
    if reweighted:
        model = signal * rng.lognormal(0, 0.4, n_stimuli - 1)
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


def with_noise(x, kind, repeats, rng):
    """Add trials whose noise has four times the signal's variance; ``repeats`` may be "ragged"."""
    signal = x.values
    shape, variance = (
        (10 if repeats == "ragged" else repeats, *x.shape),
        4 * signal.var(axis=0).mean(),
    )
    if kind == "Poisson":
        # Neither an offset nor a common gain changes the truth.
        rates = signal - signal.min(axis=0)
        values = rng.poisson(rates * rates.mean() / variance, shape).astype("f4")
    else:
        shared = rng.standard_normal((*shape[:2], 5), "f4") @ rng.standard_normal(
            (5, shape[2]), "f4"
        )
        values = signal + (variance / 2) ** 0.5 * (
            shared / 5**0.5 + rng.standard_normal(shape, "f4")
        )
    if repeats == "ragged":
        values[np.arange(10)[:, None] >= rng.integers(2, 11, shape[1])] = np.nan
    return xr.DataArray(values, x.coords, ("trial", *x.dims))


def estimates(pair, n_neurons, n_draws, *, noise=None, seed=0, **options):
    """Return ``cka_denoised`` of many recordings and, without noise, the published estimate."""
    rng, rows = np.random.default_rng([seed, n_neurons]), []
    for _ in range(n_draws):
        x = pair.record(n_neurons, rng)
        row = {} if noise else {"published": published(x, pair.model)}
        x = with_noise(x, *noise, rng) if noise else x
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = x.sim.cka_denoised(pair.model, population_size=pair.size, **options)
        row["cka"] = result["unclipped"].clip(0, 1).item()  # Flagged draws count too.
        rows.append(row | {name: result[name].item() for name in ("naive", "low", "high")})
    return pd.DataFrame(rows)


def published(x, model):
    """The moment estimator without self-normalising or a population size, clipped."""
    a, b = ((each - each.mean("stimulus")).values.astype(float) for each in (x, model))
    n, products = a.shape[1], a.T @ a
    distinct = np.sum(products**2) - np.sum(np.diag(products) ** 2)
    if "neuron" in model.dims:
        aligned = np.sum((b.T @ a) ** 2) / np.linalg.norm(b.T @ b)
    else:
        aligned = np.sum(a * (b @ a)) / np.linalg.norm(b)
    return np.clip(aligned / n / np.sqrt(distinct / (n * (n - 1))), 0, 1)


def rmse(values, truth):
    return float(np.sqrt(((values - truth) ** 2).mean()))


def coverage(results, truth):
    results = results.dropna(subset="low")
    return float(((results["low"] <= truth) & (truth <= results["high"])).mean())


def on_stimuli_shown(pair, n_neurons, n_draws, noise, seed=0):
    """Return the coverage of the interval that leaves out the choice of stimuli."""
    correct = ["neurons", "noise"] if noise else "neurons"
    found = estimates(pair, n_neurons, n_draws, noise=noise, seed=seed, correct=correct)
    return coverage(found, pair.truth(None))


def shuffled(movie, n_draws):
    """Return the unclipped estimates between two areas, one of them with its stimuli shuffled."""
    x, y = (movie.isel(neuron=movie["area"] == area) for area in ("VISp", "VISl"))
    rng = np.random.default_rng(3)
    draws = (y.assign_coords(stimulus=rng.permutation(y["stimulus"])) for _ in range(n_draws))
    return np.array([x.sim.cka_denoised(each, sampled="both")["unclipped"] for each in draws])


def self_overlaps(n_neurons, n_draws, n_predictions, n_stimuli=600):
    """Return the simulated and the predicted self-overlaps of the ten leading components."""
    rng, basis = np.random.default_rng([2, n_neurons]), gaussian_basis(n_stimuli)
    simulated, predicted = [], []
    for draw in range(n_draws):
        scores = (
            rng.normal(size=(n_stimuli - 1, n_neurons)) / np.arange(1, n_stimuli)[:, None] ** 0.5
        )
        values, vectors = np.linalg.eigh(scores.T @ scores)
        simulated.append(np.diag(scores @ vectors[:, :-11:-1]) ** 2 / values[:-11:-1])
        if draw < n_predictions:
            predicted.append(
                ls.from_array(basis @ scores).sim.resolvable()["self_overlap"].values[:10]
            )
    return np.array(simulated), np.array(predicted)
