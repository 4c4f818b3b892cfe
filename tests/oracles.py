"""The definitions, in slow and obvious float64."""

import numpy as np
import xarray as xr


def centred(a, center="stimulus"):
    a = np.asarray(a, np.float64)
    return a if center is None else a - a.mean(axis=int(center == "neuron"), keepdims=True)


def gram(a, center="stimulus"):
    a = centred(a, center)
    return a @ a.T


def measures(a, b, center="stimulus"):
    gram_a, gram_b = gram(a, center), gram(b, center)
    pr, pr_other = (np.trace(g) ** 2 / np.trace(g @ g) for g in (gram_a, gram_b))
    tau = np.trace(gram_a @ gram_b) / np.trace(gram_a) / np.trace(gram_b)
    cka = tau * np.sqrt(pr * pr_other)
    # A shuffle sends a diagonal entry to any diagonal one, and any other to any other.
    on = np.eye(len(gram_a), dtype=bool)
    shuffled = np.where(on, gram_b[on].mean(), gram_b[~on].mean())
    return {
        "ensd": pr * pr_other * tau,
        "cka": cka,
        "tau": tau,
        "pr": pr,
        "pr_other": pr_other,
        "upper_bound": np.sqrt(pr * pr_other),
        "chance": np.sum(gram_a * shuffled) / np.linalg.norm(gram_a) / np.linalg.norm(gram_b),
        "n_stimuli": len(gram_a),
        "n_neurons": np.shape(a)[1],
        "n_neurons_other": np.shape(b)[1],
    }


def matrix(x):
    """Average the trials of a DataArray, and leave out neurons without any value."""
    x = x.astype(np.float64)
    if "trial" in x.dims:
        x = x.sum("trial") / x.count("trial")
    return x.dropna("neuron", how="all").transpose("stimulus", "neuron").values


def assert_measures(found, expected, tolerance=1e-10):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, tolerance, tolerance, err_msg=name)


def population(n_stimuli=64, n_neurons=20, *, seed=0, dtype=np.float64, **coords):
    """Responses that share three latent signals with any others on as many stimuli."""
    latent = np.random.default_rng(n_stimuli).normal(size=(n_stimuli, 3))
    rng = np.random.default_rng([seed, n_neurons])
    values = latent @ rng.normal(size=(3, n_neurons)) + rng.normal(1, 1, (n_stimuli, n_neurons))
    coords = {name: ("neuron", labels) for name, labels in coords.items()}
    coords["stimulus"] = np.arange(n_stimuli)
    return xr.DataArray(values.astype(dtype), coords, ("stimulus", "neuron"))
