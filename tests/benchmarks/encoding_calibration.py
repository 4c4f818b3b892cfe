"""How often the interval of ``predictivity`` covers, and equal models are said to differ.

``python -m tests.benchmarks.encoding_calibration DATA``, where DATA is the folder of recordings.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import labeledsim as ls
from labeledsim.kernels.matrices.ridge import NULL, default_penalties
from tests.benchmarks.experiments import NOISES
from tests.benchmarks.populations import with_noise

DIMS = "stimulus", "neuron"


@dataclass(frozen=True)
class World:
    """All stimuli × all neurons, and the features of two models that are equally good."""

    responses: np.ndarray
    models: np.ndarray

    @cached_property
    def moments(self):
        """Return the mean products of the first model's features and a constant, and with y."""
        z = np.c_[self.models[0], np.ones(len(self.responses))]
        return z.T @ z / len(z), z.T @ self.responses / len(z), np.mean(self.responses**2, axis=0)

    @cached_property
    def variance(self):
        return self.responses.var(axis=0).sum()


def mirrored(responses, features, rng):
    """Give each stimulus a twin, at which the two models have each other's features."""
    features = features - features.mean(axis=0)
    first, second = np.split(rng.permutation(features, axis=1), 2, axis=1)
    return World(
        np.vstack([responses] * 2),
        np.stack([np.vstack([first, second]), np.vstack([second, first])]),
    )


def gaussian(n_features, explained, n_stimuli=3000, n_neurons=400):
    """Latents with variances 1/k, of which the models see noisy mixtures; the rest is unrelated."""
    rng, scale = np.random.default_rng(0), np.arange(1, 51) ** -0.5
    seen, unseen = rng.normal(size=(2, n_stimuli, 50)) * scale
    weights = rng.normal(size=(2, 50, n_neurons))
    responses = explained**0.5 * seen @ weights[0] + (1 - explained) ** 0.5 * unseen @ weights[1]
    features = seen @ rng.normal(size=(50, 2 * n_features))
    return mirrored(responses, features + 2 * rng.standard_t(5, features.shape), rng)


def worlds(data):
    x = xr.load_dataarray(data / "v4_it.nc")
    v4, it = (x[:, x["area"] == area].values.astype(float) for area in ("V4", "IT"))
    return {
        "20 features": gaussian(20, 0.7),
        "300 features": gaussian(300, 0.7),
        "weak model": gaussian(100, 0.1),
        "IT from V4": mirrored(it, v4, np.random.default_rng(0)),
    }


def folds_of(n_stimuli, n_folds=5):
    return np.random.default_rng(0).permutation(n_stimuli) % n_folds


def score_on_all(world, rows, x, penalties=None):
    """Fit ``x`` as ``predictivity`` does, and return the score of those fits on all stimuli."""
    z, y, (zz, zy, yy) = world.models[0, rows], x.values, world.moments
    if penalties is None:
        variances = np.linalg.svdvals(z - z.mean(axis=0)) ** 2
        penalties = default_penalties(variances.sum(), variances[variances > NULL * variances[0]])
    lost = 0
    for train in (folds_of(len(rows)) != fold for fold in range(5)):
        mean, offset = z[train].mean(axis=0), y[train].mean(axis=0)
        u, s, vt = np.linalg.svd(z[train] - mean, full_matrices=False)
        shrunk, along = s**2 / (s**2 + penalties[:, None]), u.T @ (y[train] - offset)
        left = y[train] - offset - (u * shrunk[:, None]) @ along
        leverage = shrunk @ u.T**2 + 1 / train.sum()
        best = penalties[np.sum((left / (1 - leverage[..., None])) ** 2, axis=1).argmin(axis=0)]
        weights = vt.T @ (along * s[:, None] / (s[:, None] ** 2 + best))
        weights = np.vstack([weights, offset - mean @ weights])
        lost += (yy.sum() + np.sum(weights * (zz @ weights - 2 * zy))) / 5
    return 1 - lost / world.variance


def experiment(world, n_stimuli, n_neurons, noise, rng):
    """Record all neurons, so that the truth covers them, but analyse only some."""
    rows = rng.integers(len(world.responses), size=n_stimuli)
    signal = xr.DataArray(world.responses[rows], dims=DIMS)
    trials = with_noise(signal, *NOISES[noise], rng) if NOISES[noise] else signal
    if noise == "Poisson":  # Back from counts to the units of the world.
        offset = signal.min("stimulus")
        trials = offset + trials * 4 * signal.var("stimulus").mean() / (signal - offset).mean()
        trials = trials.transpose("trial", *DIMS)
    means = trials.mean("trial") if NOISES[noise] else trials
    truth = score_on_all(world, rows, means.transpose(*DIMS))
    x = trials.isel(neuron=rng.choice(signal.sizes["neuron"], n_neurons))
    models = xr.DataArray(world.models[:, rows], dims=("model", *DIMS))
    found = ls.sim.contrast(x, models, measure="predictivity").isel(model=0, model_other=1)
    trusted = 1 if found["status"] == "ok" else np.nan
    return {
        "covered": trusted * bool(found["low"] <= truth <= found["high"]),
        "differ": float(found["p_value"] < 0.05),
        "flagged": float(np.isnan(trusted)),
        "truth": truth,
        "bias": found["value"].item() - truth,
        "stderr": found["stderr"].item(),
    }


def rates(world, n_stimuli, n_neurons, noise, n_experiments, seed=0):
    rng = np.random.default_rng([seed, n_stimuli, n_neurons])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        rows = [experiment(world, n_stimuli, n_neurons, noise, rng) for _ in range(n_experiments)]
    table = pd.DataFrame(rows)
    return pd.concat([table.mean(), pd.Series({"spread": table["bias"].std()})])


CELLS = (50, 30, "none"), (100, 400, "ragged"), (100, 30, "Poisson"), (300, 100, "shared")

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    found = {}
    for (name, world), cell in product(worlds(arguments.data).items(), CELLS):
        found[name, *cell] = each = rates(world, *cell, arguments.draws, arguments.seed)
        print(name, *cell, each.round(3).to_dict(), flush=True)
    table = pd.DataFrame(found).T
    print(table.round(3).to_string(), table.agg(["min", "mean", "max"]).round(3), sep="\n\n")
