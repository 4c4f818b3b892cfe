"""Does whitening make signal out of noise, or move it? Prints the manual's two tables."""

import argparse
import warnings
from functools import partial

import numpy as np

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
    cases += [("shared", shape) for shape in [(20, 5, 1000), (5, 4, 1000), (20, 8, 100)]]
    for kind, shape in cases:
        for method in METHODS:
            cells = []
            for held_out in (True, False):
                found = null_distances(kind, shape, method, draws, held_out=held_out)
                cells.append(f"{found.mean():.4f} ± {found.std(ddof=1):.4f}")
            size = " × ".join(map(str, shape))
            print(f"| {kind} | {size} | {method} | {' | '.join(cells)} |", flush=True)


def _measures(rng, transform):
    """Give 300 neurons a signal that a model explains, and 30 neurons of a second recording."""
    features, shape = rng.normal(size=(30, 4)), (30, 6, 300)
    signal, model = (features @ rng.normal(size=(4, 300)) / 6)[:, None], ls.from_array(features)
    # Without its attrs, the result is not refused.
    x = transform(noise(rng, "shared", shape) + signal).drop_attrs()
    patch = transform(noise(rng, "shared", shape) + 3 * signal * (np.arange(300) < 30))
    cka = x.sim.cka_denoised(model)
    rsa = (each.sim.rsa(model, metric="crossvalidated") for each in (x, patch[..., 30:60]))
    ok = cka["status"] == "ok"
    return [*rsa, cka["cka"].where(ok), (cka["high"] >= 1).where(ok)]


def downstream(draws):
    print("| Whitening | RSA | RSA beside a patch | Denoised CKA | Its interval has the truth |")
    print("|---" * 5 + "|")
    warnings.simplefilter("ignore", RuntimeWarning)  # A CKA that is not "ok" is left out.
    ways = {"none": lambda x: x} | {at: partial(ls.noise.whiten, method=at) for at in METHODS[::-1]}
    for name, transform in ways.items():
        rng = np.random.default_rng(0)
        *means, covered = np.nanmean([_measures(rng, transform) for _ in range(draws)], axis=0)
        print(f"| {name} | {' | '.join(f'{at:.2f}' for at in means)} | {covered:.0%} |", flush=True)


if __name__ == "__main__":
    tables = {"null": null, "downstream": downstream}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--draws", type=int, default=400)
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments.draws)
