"""Ridge from a layer to each neuron, against scikit-learn and himalaya.

All get the same folds and penalties, and return the mean held-out R².
"""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

N_FOLDS, SHARES_OF_TRACE = 5, np.geomspace(1e-6, 10, 12)


def encoded(n_stimuli, n_features, n_neurons):
    """Return features, and neurons that share 50 latents with them."""
    rng = np.random.default_rng(0)
    latents = rng.standard_normal((n_stimuli, 50), "f4") / np.sqrt(np.arange(1, 51, dtype="f4"))
    return [
        latents @ rng.standard_normal((50, n), "f4") + 2 * rng.standard_normal((n_stimuli, n), "f4")
        for n in (n_features, n_neurons)
    ]


def ours(shape, folder):
    import labeledsim as ls

    model, x = map(ls.from_array, encoded(*shape))
    return lambda: x.sim.predictivity(model)["r2"].mean().item()


def on_each_fold(predictor, shape, folder):
    features, y = encoded(*shape)
    penalties = SHARES_OF_TRACE * features.var(axis=0).sum() * len(y)
    folds = np.random.default_rng(0).permutation(len(y)) % N_FOLDS

    def call():
        predict, predicted = predictor(features, y, penalties), np.empty_like(y)
        for fold in range(N_FOLDS):
            predicted[folds == fold] = predict(folds != fold, folds == fold)
        return float(np.mean(1 - np.mean((y - predicted) ** 2, axis=0) / y.var(axis=0)))

    return call


def scikit_learn(features, y, penalties):
    from sklearn.linear_model import RidgeCV

    ridge = RidgeCV(penalties, alpha_per_target=True)
    return lambda train, test: ridge.fit(features[train], y[train]).predict(features[test])


def himalaya(features, y, penalties):
    """Form the Gram matrix once. It chooses penalties on 5 inner folds, not by leaving one out."""
    from himalaya.kernel_ridge import KernelRidgeCV

    gram = features @ features.T
    ridge = KernelRidgeCV(penalties, kernel="precomputed", fit_intercept=True, cv=5)
    return lambda train, test: ridge.fit(gram[train][:, train], y[train]).predict(
        gram[test][:, train]
    )


def in_memory(name, predictor, *shape):
    peer = Contender(name, partial(on_each_fold, predictor, shape), peer=True)
    title = "{:,} × {:,} → {:,}".format(*shape)
    return Case(title, [Contender("labeledsim", partial(ours, shape)), peer], tolerance=0.01)


def write_stores(folder):
    import labeledsim as ls

    for share in (1, 10):
        for name, size in {"model": 2_000_000, "x": 100_000}.items():
            x, _ = ls.datasets.power_law(1000, size // share, n_dims=10, noise=1)
            ls.save(x, folder / f"{name}{share}.zarr")


def from_stores(share, folder):
    import labeledsim as ls

    x, model = (ls.open(folder / f"{name}{share}.zarr") for name in ("x", "model"))
    return lambda: x.sim.predictivity(model)["score"].values


# Each case has the peer that is quicker at its shape. The other takes at least three times as long.
CASES = {
    "features": in_memory("himalaya", himalaya, 640, 100_000, 50),
    "stimuli": in_memory("scikit-learn", scikit_learn, 3200, 20_000, 168),
    "neurons": in_memory("himalaya", himalaya, 1000, 4096, 20_000),
    "zarr": Case(
        "1,000 × 2,000,000 → 100,000, from Zarr",
        [
            Contender("labeledsim", partial(from_stores, 1)),
            Contender("itself at a tenth of both", partial(from_stores, 10), same_value=False),
        ],
        write_stores,
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
