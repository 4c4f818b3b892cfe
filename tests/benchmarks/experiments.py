"""Simulated experiments, which draw stimuli and neurons from whole populations with replacement.

The plain measures of a whole population are then exactly what the corrections estimate. Many
experiments are stacked along the dim ``experiment``, so that one call analyses them all.
"""

import warnings
from typing import NamedTuple

import numpy as np
import xarray as xr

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

    def record(self, stimuli, n_neurons, rng, noise=None):
        """Return new neurons' responses, and the models, on (experiment, stimulus) numbers."""
        recordings = []
        for rows in stimuli:
            neurons = rng.integers(self.responses.shape[1], size=n_neurons)
            x = xr.DataArray(self.responses[np.ix_(rows, neurons)], dims=("stimulus", "neuron"))
            recordings.append(with_noise(x, *noise, rng) if noise else x)
        grams = self.models[:, stimuli[:, :, None], stimuli[:, None]]
        models = xr.DataArray(
            grams,
            {"n_neurons": self.models.shape[1]},
            ("model", "experiment", "stimulus", "stimulus_other"),
            attrs={"center": "stimulus"},
        )
        return xr.concat(recordings, "experiment"), models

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


def covered(low, high, truth):
    """Return the share of the intervals that hold the truth, among those that were given."""
    return float(((low <= truth) & (truth <= high)).sum() / low.notnull().sum())


def coverages(world, n_stimuli, n_neurons, noise, n_experiments):
    """Return the coverage of each measure with the first model, and the share that is flagged."""
    world = world._replace(models=world.models[:1])

    def experiment(count, rng):
        x, model = world.record(world.stimuli(count, n_stimuli, rng), n_neurons, rng, NOISES[noise])
        return x.sim.compare(model, interval=True).isel(model=0)

    found, truth = repeated(experiment, n_experiments, [n_stimuli, n_neurons]), world.truth()
    shares = {at: covered(found[f"{at}_low"], found[f"{at}_high"], truth[at]) for at in truth}
    flags = {"no value": found["cka"].isnull(), "flagged": found["status"] != "ok"}
    return shares | {name: float(each.mean()) for name, each in flags.items()}
