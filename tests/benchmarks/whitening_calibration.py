"""Does whitening make signal out of noise, or move it? Prints the tables of docs/whitening.md."""

import argparse

import numpy as np
import xarray as xr

import labeledsim as ls

KINDS = "shared", "heavy tails", "sparse counts", "ragged runs"
METHODS = "shrinkage", "diagonal"


def noise(rng, kind, shape):
    """Return noise of which three common factors make half the variance."""
    shared = rng.normal(size=(*shape[:2], 3)) @ rng.normal(size=(3, shape[2])) / np.sqrt(3)
    values = (rng.normal(size=shape) + shared) / np.sqrt(2)
    if kind == "heavy tails":  # Of single responses, and of whole presentations.
        values = (rng.standard_t(3, shape) / np.sqrt(3) + shared) / np.sqrt(2)
        values *= rng.lognormal(0, 0.5, (*shape[:2], 1))
    elif kind == "sparse counts":
        values = rng.poisson(rng.lognormal(-1.5, 1, shape[2]) * np.exp(shared / 2))
    elif kind == "ragged runs":
        values += rng.normal(100, 3, shape[1:])
        unlucky = np.flatnonzero(rng.random(shape[0]) < 0.5)
        values[unlucky, rng.integers(shape[1], size=len(unlucky))] = np.nan
    return ls.from_array(values, dims=("stimulus", "trial", "neuron"))


def null_distances(kind, shape, method, draws, *, held_out):
    """Return the mean crossvalidated distance of each recording, whose stimuli are all alike."""
    rng, pairs = np.random.default_rng(0), np.triu_indices(shape[0], 1)
    whitened = (
        noise(rng, kind, shape).noise.whiten(method, held_out=held_out) for _ in range(draws)
    )
    return np.array([x.sim.rdm("crossvalidated").values[pairs].mean() for x in whitened])


def null(draws):
    print("| Noise | Stimuli × trials × neurons | Method | Held out | Same trials |")
    print("|---" * 5 + "|")
    cases = [(kind, (5, 8, 1000)) for kind in KINDS]
    cases += [(kind, shape) for shape in [(20, 3, 1000), (20, 6, 100)] for kind in KINDS[::2]]
    for kind, shape in cases:
        for method in METHODS:
            cells = []
            for held_out in (True, False):
                found = null_distances(kind, shape, method, draws, held_out=held_out)
                cells.append(f"{found.mean():.4f} ± {found.std(ddof=1):.4f}")
            size = " × ".join(map(str, shape))
            print(f"| {kind} | {size} | {method} | {' | '.join(cells)} |", flush=True)


def _measures(rng, transform):
    """Give 300 neurons a signal, and a second recording the same signal in its first 30 only."""
    features, unrelated = rng.normal(size=(2, 30, 4))
    signal = (features @ rng.normal(size=(4, 300)) / 6)[:, None]
    models = xr.DataArray([features, unrelated], dims=("model", "stimulus", "neuron"))
    x = transform(noise(rng, "shared", (30, 6, 300)) + signal)
    cka = x.sim.cka_denoised(models)
    covered = (cka["low"] <= [1, 0]) & (cka["high"] >= [1, 0])
    rsa = x.sim.rsa(models, metric="crossvalidated")
    patch = transform(noise(rng, "shared", (30, 6, 300)) + 3 * signal * (np.arange(300) < 30))
    inside, outside = (
        each.sim.rdm("crossvalidated") for each in (patch[..., :30], patch[..., 30:])
    )
    far = patch[..., 30:60].sim.rsa(models[0], metric="crossvalidated")
    return [*cka["cka"].values, covered.mean(), *rsa.values, outside.mean() / inside.mean(), far]


def downstream(draws):
    print(
        "| Whitening | CKA, true | CKA, unrelated | Covered | RSA, true | RSA, unrelated ", end=""
    )
    print("| Leak | RSA beside a patch |\n" + "|---" * 8 + "|")
    ways = {
        "none": lambda x: x,
        "diagonal": lambda x: x.noise.whiten("diagonal"),
        "shrinkage": lambda x: x.noise.whiten(),
        "shrinkage, same trials": lambda x: x.noise.whiten(held_out=False),
    }
    for name, transform in ways.items():
        rng = np.random.default_rng(0)
        found = np.mean([_measures(rng, transform) for _ in range(draws)], axis=0)
        print(f"| {name} | {' | '.join(f'{each:.3f}' for each in found)} |", flush=True)


if __name__ == "__main__":
    tables = {"null": null, "downstream": downstream}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments.draws)
