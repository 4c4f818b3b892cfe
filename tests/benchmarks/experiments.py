"""Simulated experiments, which draw stimuli and neurons from whole populations with replacement.

The plain measures of a whole population are then exactly what the corrections estimate. Many
experiments are stacked along the dim ``experiment``, so that one call analyses them all.
"""

import warnings
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

import labeledsim  # noqa: F401 (for the accessors)
from tests import oracles
from tests.benchmarks.populations import gaussian, with_noise

NOISES = {"none": None, "Poisson": ("Poisson", 10), "shared": ("shared", 10)}
NOISES["ragged"] = "shared", "ragged"


class World(NamedTuple):
    """All stimuli × all neurons, and the centred Gram matrices of some models on those stimuli."""

    responses: np.ndarray
    models: np.ndarray

    @classmethod
    def of(cls, responses, *models):
        return cls(np.asarray(responses, "f4"), np.stack([oracles.gram(each) for each in models]))

    def truth(self):
        """Return CKA and ENSD for each model, and the population's participation ratio."""
        gram = oracles.gram(self.responses)
        pr = np.trace(gram) ** 2 / np.vdot(gram, gram)
        norms = np.linalg.norm(self.models, axis=(1, 2))
        cka = np.tensordot(self.models, gram) / norms / np.linalg.norm(gram)
        return {"cka": cka, "ensd": cka * pr**0.5 * np.linalg.trace(self.models) / norms, "pr": pr}

    def respond(self, rows, n_neurons, rng, noise=None):
        """Return the responses of new neurons to the stimuli with some numbers."""
        neurons = rng.integers(self.responses.shape[1], size=n_neurons)
        x = xr.DataArray(self.responses[np.ix_(rows, neurons)], dims=("stimulus", "neuron"))
        return with_noise(x, *noise, rng) if noise else x

    def models_on(self, stimuli):
        """Return the models' Gram matrices, given numbers as (experiment, stimulus)."""
        return xr.DataArray(
            self.models[:, stimuli[:, :, None], stimuli[:, None]],
            {"n_neurons": self.models.shape[1]},
            ("model", "experiment", "stimulus", "stimulus_other"),
            attrs={"center": "stimulus"},
        )

    def record(self, stimuli, n_neurons, rng, noise=None):
        recordings = [self.respond(rows, n_neurons, rng, noise) for rows in stimuli]
        return xr.concat(recordings, "experiment"), self.models_on(stimuli)

    def stimuli(self, n_experiments, n_stimuli, rng):
        return rng.integers(len(self.responses), size=(n_experiments, n_stimuli))


def gaussian_world():
    """Eigenvalues 1/k, against the population plus something unrelated, and a noisy copy of it."""
    rng, population = np.random.default_rng(0), gaussian(size=5000).population.values
    first, second = population[:, :1000], population[:, 1000:2000]
    return World.of(
        population, np.hstack([first, rng.permutation(first)]), second + rng.permutation(second)
    )


def worlds(load):
    """Return the Gaussian world and four real ones, each with two models."""

    def groups(name, by):
        x = load(name)
        return {at: x[:, x[by] == at].values for at in dict.fromkeys(x[by].values.tolist())}

    layers, areas = groups("vision_layers", "layer"), groups("v4_it", "area")
    resnet, dino = ([x for at, x in layers.items() if at.startswith(net)] for net in "rd")
    stages, v4 = groups("v4_images_resnet50", "layer"), load("v4_images").mean("trial")
    return {
        "Gaussian": gaussian_world(),
        "ResNet stage 3": World.of(resnet[-2], *dino),
        "ResNet stage 4": World.of(resnet[-1], *dino),
        "IT": World.of(areas["IT"], areas["V4"], areas["V4"][:, :20]),
        "V4 against ResNet": World.of(v4, stages["stage3"], stages["stage2"]),
    }


def repeated(experiment, n_experiments, seed, at_once=50):
    """Join the results of ``experiment(count, rng)``."""
    rng = np.random.default_rng(seed)
    counts = np.diff([*range(0, n_experiments, at_once), n_experiments])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*NaN or unreliable")
        return xr.concat([experiment(count, rng) for count in counts], "experiment")


def covered(low, high, truth, status):
    """Return the share of the intervals that hold the truth, among those that are "ok"."""
    trusted = status == "ok"
    return float(((low <= truth) & (truth <= high) & trusted).sum() / trusted.sum())


def covered_measures(found, truth):
    bounds = {at: (found[f"{at}_low"], found[f"{at}_high"]) for at in truth}
    return {at: covered(*bounds[at], truth[at], found["status"]) for at in truth}


def flagged(found):
    return {"flagged": float((found["status"] != "ok").mean())}


def coverages(world, n_stimuli, n_neurons, noise, n_experiments):
    """Return the coverage of each measure with the first model, and the share that is flagged."""
    world = world._replace(models=world.models[:1])

    def experiment(count, rng):
        x, model = world.record(world.stimuli(count, n_stimuli, rng), n_neurons, rng, NOISES[noise])
        return x.sim.compare(model, interval=True).isel(model=0)

    found = repeated(experiment, n_experiments, [4, n_stimuli, n_neurons])
    return covered_measures(found, world.truth()) | flagged(found)


def equally_good(world, n_models):
    """Return a world whose models have one CKA, by adding to each a shuffled copy of itself."""
    rng, target = np.random.default_rng(0), 0.9 * world.truth()["cka"].min()
    gram = oracles.gram(world.responses)

    def spoilt(model):
        order = rng.permutation(len(model))
        both = np.stack([model, model[np.ix_(order, order)]])
        aligned, inner = np.tensordot(both, gram), np.tensordot(both, both, [(1, 2)] * 2)

        def excess(weight):
            w = np.array([1, weight])
            return w @ aligned / np.sqrt(w @ inner @ w) / np.linalg.norm(gram) - target

        return both[0] + brentq(excess, 0, 100, xtol=1e-12) * both[1]

    return world._replace(models=np.stack([*map(spoilt, islice(cycle(world.models), n_models))]))


def false_alarms(world, n_stimuli, n_neurons, noise, n_experiments):
    """Return how often the first two of some equal models, and any two, are said to differ."""

    def experiment(count, rng):
        stimuli = world.stimuli(count, n_stimuli, rng)
        x, models = world.record(stimuli, n_neurons, rng, NOISES[noise])
        return x.sim.contrast(models, across="model")

    found = repeated(experiment, n_experiments, [1, n_stimuli, n_neurons], at_once=20)
    two = found["p_uncorrected"].isel(model=0, model_other=1)
    any_two = (found["p_value"] < 0.05).any(["model", "model_other"])
    return {"two": float((two < 0.05).mean()), "any two": float(any_two.mean())}


def subjects_of(world, size=30):
    """Return all subjects that could be recorded: some of the neurons, and some of their own."""
    rng, pool = np.random.default_rng(0), []
    for _ in range(size):
        shared, own = rng.choice(world.responses, (2, 200), axis=1).swapaxes(0, 1)
        responses = np.hstack([shared, rng.uniform(0.4, 1.1) * rng.permutation(own)], dtype="f4")
        pool.append(world._replace(responses=responses))
    return pool


def over_subjects(pool, n_subjects, n_stimuli, n_neurons, noise, n_experiments):
    """Return the coverage of values and differences, and the mean ceilings beside the truth."""
    truth = np.mean([each.truth()["cka"] for each in pool], axis=0)
    # The best model is the mean of all subjects' normalised Gram matrices.
    grams = (oracles.gram(each.responses) for each in pool)
    best = np.linalg.norm(sum(gram / np.linalg.norm(gram) for gram in grams)) / len(pool)

    def experiment(count, rng):
        stimuli = pool[0].stimuli(count, n_stimuli, rng)
        recordings = [
            xr.concat(
                [
                    pool[at].respond(rows, n_neurons, rng, NOISES[noise])
                    for at in rng.integers(len(pool), size=n_subjects)
                ],
                "subject",
            )
            for rows in stimuli
        ]
        x, models = xr.concat(recordings, "experiment"), pool[0].models_on(stimuli)
        return x.sim.contrast(models, across="model", subject="subject")

    found = repeated(experiment, n_experiments, [2, n_subjects, n_stimuli], at_once=20)
    pair = found.isel(model=0, model_other=1)
    return {
        "values": covered(
            found["low"], found["high"], xr.DataArray(truth, dims="model"), found["status"]
        ),
        "differences": covered(*difference_interval(pair), truth[0] - truth[1], pair["status"]),
        "low ceiling": float(found["ceiling_low"].mean()),
        "best model": best,
        "high ceiling": float(found["ceiling_high"].mean()),
    } | flagged(found)


def difference_interval(pair):
    """Return the 95% interval of a difference, by the t distribution that its p-value implies."""
    t, grid = abs(pair["difference"] / pair["difference_stderr"]), np.geomspace(1, 1e4, 400)
    misfit = abs(2 * stdtr(grid, -t.values[:, None]) - pair["p_uncorrected"].values[:, None])
    margin = pair["difference_stderr"] * stdtrit(grid[misfit.argmin(axis=1)], 0.975)
    return pair["difference"] - margin, pair["difference"] + margin


def in_runs(world, n_runs, n_neurons, noise, n_experiments, length=10):
    """Return the coverage if each run shows stimuli that are alike, with and without block."""
    world = world._replace(models=world.models[:1])
    leading = np.linalg.svd(oracles.centred(world.responses), full_matrices=False)[0][:, 0]
    alike = np.argsort(leading).reshape(-1, length)

    def experiment(count, rng):
        runs = rng.integers(len(alike), size=(count, n_runs, 1))
        stimuli = alike[runs, rng.integers(length, size=(count, n_runs, length))].reshape(count, -1)
        x, model = world.record(stimuli, n_neurons, rng, NOISES[noise])
        x = x.assign_coords(run=("stimulus", np.arange(n_runs * length) // length))
        both = [x.sim.compare(model, interval=True, block=block) for block in ("run", None)]
        return xr.concat(both, "block").isel(model=0)

    found, truth = repeated(experiment, n_experiments, [3, n_runs, n_neurons]), world.truth()
    used, ignored = (covered_measures(found.isel(block=at), truth) for at in range(2))
    return used | {"cka without block": ignored["cka"]} | flagged(found.isel(block=0))
