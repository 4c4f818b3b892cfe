"""The definitions, in slow and obvious float64."""

import itertools

import numpy as np
import xarray as xr
from scipy.spatial.distance import squareform
from scipy.stats import rankdata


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


def halves(x):
    """Return the centred means of the even and the odd trials; with no trials, the data twice."""
    parts = [x[{"trial": slice(at, None, 2)}] for at in range(2)] if "trial" in x.dims else [x, x]
    return [centred(matrix(part)) for part in parts]


def pair_estimates(ours, theirs, stimuli):
    """Estimate tr KL and tr K tr L for each pair of neurons, over distinct stimuli if asked."""
    (a, b), (c, d) = ours, theirs
    if not stimuli:
        return (a.T @ d) * (b.T @ c), np.outer((a * b).sum(0), (c * d).sum(0))
    # Differences between stimuli need no centring, and the four in one term are all different.
    p, q, r, s = np.array(list(itertools.permutations(range(len(a)), 4))).T
    a, b1, b2 = a[p] - a[q], b[p] - b[q], b[r] - b[s]
    c, d1, d2 = c[r] - c[s], d[p] - d[q], d[r] - d[s]
    return (a * b2).T @ (d1 * c), (a * b1).T @ (c * d2)


def corrected(x, y, correct, sizes=(np.inf, None), shared=None):
    """Return corrected measures. ``shared`` marks which pairs of x and y are one neuron."""

    def split(each):
        return halves(each) if "noise" in correct else [centred(matrix(each))] * 2

    def estimate(ours, theirs, same, fraction):
        product, traces = pair_estimates(ours, theirs, "stimuli" in correct)
        if fraction == 1 or not same.any():
            return product.sum(), traces.sum()
        ratio = product[~same].sum() / traces[~same].sum()
        kept = fraction * product[same].sum()
        return kept + (traces.sum() - fraction * traces[same].sum()) * ratio, traces.sum()

    x, y = split(x), split(y)
    widths = x[0].shape[1], y[0].shape[1]
    fractions = [
        n / size if size and "neurons" in correct else 1
        for n, size in zip(widths, sizes, strict=True)
    ]
    (xx, tx), (yy, ty) = (
        estimate(each, each, np.eye(n, dtype=bool), f)
        for each, n, f in zip((x, y), widths, fractions, strict=True)
    )
    xy, txy = estimate(x, y, np.zeros(widths, bool) if shared is None else shared, max(fractions))
    return {
        "cka": xy / np.sqrt(xx * yy),
        "ensd": txy * xy / xx / yy,
        "pr": tx / xx,
        "pr_other": ty / yy,
    }


def rrr_error(x, y, test, rank):
    """Fit a regression of one rank on the other samples; return its error on the ``test`` ones."""
    a, b = x - x[~test].mean(axis=0), y - y[~test].mean(axis=0)
    weights = np.linalg.lstsq(a[~test], b[~test], rcond=None)[0]
    axes = np.linalg.svd(a[~test] @ weights, full_matrices=False)[2][:rank]
    return np.sum((b[test] - a[test] @ weights @ axes.T @ axes) ** 2)


def rrr_errors(x, y, folds):
    ranks = range(min(x.shape[1], y.shape[1]) + 1)
    return np.array(
        [[rrr_error(x, y, folds == fold, rank) for rank in ranks] for fold in np.unique(folds)]
    )


def ridge_predictions(features, y, train, test, penalty):
    """Fit (sample, neuron) responses with an intercept, and predict some other samples."""
    mean, offset = features[train].mean(axis=0), y[train].mean(axis=0)
    z = features[train] - mean
    weights = np.linalg.solve(z.T @ z + penalty * np.eye(len(mean)), z.T @ (y[train] - offset))
    return (features[test] - mean) @ weights + offset


def nested_ridge(features, y, folds, blocks, penalties):
    """Return held-out predictions and the chosen penalties, by refitting for every block."""
    predicted, chosen = np.empty_like(y), []
    for test in (folds == fold for fold in np.unique(folds)):
        errors = np.zeros((len(penalties), y.shape[1]))
        for error, penalty in zip(errors, penalties, strict=True):
            for out in (blocks == block for block in np.unique(blocks[~test])):
                inner = ridge_predictions(features, y, ~test & ~out, out, penalty)
                error += np.sum((y[out] - inner) ** 2, axis=0)
        each = np.array([ridge_predictions(features, y, ~test, test, at) for at in penalties])
        predicted[test] = each[errors.argmin(axis=0), :, range(y.shape[1])].T
        chosen.append(np.asarray(penalties)[errors.argmin(axis=0)])
    return predicted, np.array(chosen)


def compare_rdms(a, b, method):
    """Compare two condensed dissimilarity matrices."""
    if method == "tau_a":
        signs = np.sign(np.subtract.outer(a, a)) * np.sign(np.subtract.outer(b, b))
        return signs.sum() / (len(a) * (len(a) - 1))
    if method in ("spearman", "rho_a"):
        a, b = rankdata(a), rankdata(b)
    if not method.endswith("cosine"):
        a, b = a - a.mean(), b - b.mean()
    if method == "rho_a":
        return 12 * (a @ b) / (len(a) ** 3 - len(a))
    precision = np.eye(len(a))
    if method.startswith("whitened"):
        unit = np.eye(len(squareform(a)))
        contrasts = np.subtract(*(unit[each] for each in np.triu_indices(len(unit), 1)))
        precision = np.linalg.inv((contrasts @ contrasts.T) ** 2)
    return a @ precision @ b / np.sqrt((a @ precision @ a) * (b @ precision @ b))
