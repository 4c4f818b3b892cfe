"""What a careful user of NumPy would write, with no checks, labels or limit on memory.

Responses are (stimulus, neuron) or (stimulus, trial, neuron), in any order in memory. Products
are in the input's precision, even where labeledsim's are in float64.
"""

import numpy as np


def trial_mean(x, **options):
    mean = x.mean(axis=1, **options)
    return np.nanmean(x, axis=1, **options) if np.isnan(mean).any() else mean


def centred(x):
    x = trial_mean(x) if x.ndim == 3 else x
    x = x.astype(np.result_type(x, np.float32), copy=False)
    return x - x.mean(axis=0)


def gram(x):
    x = centred(x)
    return x @ x.T


def traces(x, y):
    """Return tr KL, tr K², tr L², tr K and tr L, from the cheaper side."""
    x, y = centred(x), centred(y)
    wide = len(x) < x.shape[1] + y.shape[1]
    k, ll = (a @ a.T if wide else a.T @ a for a in (x, y))
    cross = k * ll if wide else (x.T @ y) ** 2
    sums = (each.sum(dtype=float) for each in (cross, k * k, ll * ll))
    return *sums, np.trace(k), np.trace(ll)


def participation_ratio(x):
    x = centred(x)
    k = x @ x.T if len(x) < x.shape[1] else x.T @ x
    return np.trace(k) ** 2 / (k * k).sum(dtype=float)


def cka(x, y):
    cross, own, other, *_ = traces(x, y)
    return cross / np.sqrt(own * other)


def ensd(x, y):
    cross, own, other, trace, trace_other = traces(x, y)
    return cross * trace * trace_other / own / other


def cka_of_areas(x, areas):
    x = centred(x)
    grams = np.stack([(a @ a.T).ravel() for a in (x[:, areas == at] for at in np.unique(areas))])
    inner = grams @ grams.T
    return inner / np.sqrt(np.outer(np.diag(inner), np.diag(inner)))


def cka_with_jackknife(x, y):
    """Do the products that leaving out each neuron of x takes, which an interval needs."""
    x, ll = centred(x), gram(y)
    k = x @ x.T
    cross, own = (np.einsum("pn,pn->n", matrix @ x, x) for matrix in (ll, k))
    return (cross.sum() - cross) / np.sqrt((own.sum() - 2 * own) * (ll * ll).sum())


def _some(x, size, n_draws):
    rng = np.random.default_rng(x.shape[-1])
    return (x[:, rng.choice(x.shape[-1], size, replace=False)] for _ in range(n_draws))


def matched(x, y, size, n_draws):
    return list(map(cka, _some(x, size, n_draws), _some(y, size, n_draws), strict=True))


def curve(x, y, sizes, n_draws):
    """Return the CKA of subsamples, and the sums by neuron from which theory predicts it."""
    x, ll = centred(x), gram(y)
    grams = (gram(sample) for size in sizes for sample in _some(x, size, n_draws))
    observed = [(k * ll).sum() / np.linalg.norm(k) / np.linalg.norm(ll) for k in grams]
    return observed, np.einsum("pn,pn->n", ll @ x, x), np.linalg.norm(x @ x.T)


def eigen(x, count):
    x = centred(x)
    wide = len(x) < x.shape[1]
    values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return values, vectors if wide else x @ vectors / np.sqrt(values)


def overlap(x, y):
    return (eigen(x, 5)[1].T @ eigen(y, 5)[1]) ** 2


def permutations(x, y, n_draws):
    k, ll, rng = gram(x), gram(y), np.random.default_rng(0)
    orders = (rng.permutation(len(k)) for _ in range(n_draws))
    return [np.vdot(k[order][:, order], ll) for order in orders]


def cca(x, y):
    x, y = centred(x), centred(y)
    left, right = (np.linalg.cholesky(a.T @ a) for a in (x, y))
    whitened = np.linalg.solve(left, np.linalg.solve(right, y.T @ x).T)
    return np.linalg.svd(whitened, compute_uv=False)


def rrr(x, y, n_folds=10):
    x, y, errors = centred(x), centred(y), 0
    xx, xy = x.T @ x, x.T @ y
    for fold in range(n_folds):
        a, b = x[fold::n_folds], y[fold::n_folds]
        weights = np.linalg.solve(xx - a.T @ a, xy - a.T @ b)
        axes = np.linalg.eigh(weights.T @ (xy - a.T @ b))[1][:, ::-1]
        errors += (((b - a @ weights) @ axes) ** 2 - (b @ axes) ** 2).sum(axis=0).cumsum()
    return errors


def rdm(x):
    k = gram(x)
    return np.diag(k)[:, None] + np.diag(k) - 2 * k


def rsa(x, y):
    upper = np.triu_indices(len(x), 1)
    return np.corrcoef(rdm(x)[upper], rdm(y)[upper])[0, 1]


def procrustes(x, y):
    x, y = centred(x), centred(y)
    nuclear = np.linalg.svd(x.T @ y, compute_uv=False).sum()
    return np.arccos(nuclear / np.linalg.norm(x) / np.linalg.norm(y))


def rbf_cka(x, y):
    def kernel(a):
        distances = rdm(a)
        k = np.exp(-distances / (2 * np.median(distances[np.triu_indices(len(a), 1)])))
        return k - k.mean(axis=0) - k.mean(axis=1)[:, None] + k.mean()

    k, ll = kernel(x), kernel(y)
    return (k * ll).sum() / np.linalg.norm(k) / np.linalg.norm(ll)


def residuals(x):
    x = x.astype(np.result_type(x, np.float32), copy=False)
    return x - trial_mean(x, keepdims=True)


@np.errstate(divide="ignore", invalid="ignore")
def summary(x):
    """Return the SNR, the Fano factor and the reliability."""
    x = x.astype(np.result_type(x, np.float32), copy=False)
    mean, var, total = (
        (np.nanmean, np.nanvar, np.nansum) if np.isnan(x).any() else (np.mean, np.var, np.sum)
    )
    means, noise, n_trials = mean(x, axis=1), var(x, axis=1, ddof=1), x.shape[1]
    snr = means.var(axis=0, ddof=1) / noise.mean(axis=0) - 1 / n_trials
    scores = (x - mean(x, axis=0)) / np.sqrt(var(x, axis=0))
    pairs = (total(scores, axis=1) ** 2).mean(axis=0) - n_trials
    return snr, (noise / means).mean(axis=0), pairs / n_trials / (n_trials - 1)


def covariate(x, v):
    x, v = residuals(x), residuals(v)
    squares = np.einsum("stn,stn->n", x, x) * (v * v).sum()
    return np.einsum("stn,st->n", x, v) / np.sqrt(squares)
