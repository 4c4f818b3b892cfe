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


def cka_with_jackknife(x, y, n_layers=1):
    """Do the products that leaving out each neuron of x takes, which an interval needs."""
    x, layers = centred(x), [gram(y[:, at::n_layers]) for at in range(n_layers)]
    own, *crosses = (np.einsum("pn,pn->n", matrix @ x, x) for matrix in (x @ x.T, *layers))
    return [
        (cross.sum() - cross) / np.sqrt((own.sum() - 2 * own) * (ll * ll).sum())
        for cross, ll in zip(crosses, layers, strict=True)
    ]


def signal_gram(x):
    """Return the product of two halves of the trials, in which the noise cancels."""
    return centred(x[:, ::2]) @ centred(x[:, 1::2]).T


def cka_without_noise(x, y):
    k, ll = signal_gram(x), signal_gram(y)
    return (k * ll).sum() / np.sqrt((k * k.T).sum() * (ll * ll.T).sum())


def power_law(x):
    """Return the signal's first four moments, and the spectrum of the trial means."""
    k = signal_gram(x)
    upper = np.triu(k, 1)
    moments = [np.vdot(np.linalg.matrix_power(upper, order), k.T) for order in range(4)]
    return moments, np.linalg.eigvalsh(gram(x))


def predictivity(x, y, n_folds=5):
    """Return held-out R², with each neuron's penalty chosen by leaving one stimulus out."""
    x, k, predicted = centred(x), gram(y), np.empty(x.shape, x.dtype)
    penalties = np.geomspace(1e-6, 10, 12, dtype=k.dtype) * np.trace(k)
    for fold in range(n_folds):
        test = np.arange(len(x)) % n_folds == fold
        values, vectors = np.linalg.eigh(k[~test][:, ~test])
        rotated, shrunk = vectors.T @ x[~test], 1 / np.add.outer(penalties, values)
        left_out = ((vectors * each) @ rotated / (vectors**2 @ each)[:, None] for each in shrunk)
        best = np.argmin([np.sum(errors**2, axis=0) for errors in left_out], axis=0)
        predicted[test] = k[test][:, ~test] @ vectors @ (shrunk[best].T * rotated)
    return 1 - np.mean((x - predicted) ** 2, axis=0) / x.var(axis=0)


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


def spearman_rsa(x, y):
    upper = np.triu_indices(len(x), 1)
    return np.corrcoef([rdm(each)[upper].argsort().argsort() for each in (x, y)])[0, 1]


def crossvalidated_rdm(x):
    total, n_trials = x.sum(axis=1), x.shape[1]
    k = total @ total.T - sum(trial @ trial.T for trial in x.swapaxes(0, 1))
    return (np.diag(k)[:, None] + np.diag(k) - 2 * k) / n_trials / (n_trials - 1)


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


def whiten(x, shrinkage):
    """Whiten each half of the trials by the other's noise, through its Gram matrix over rows."""
    whitened = np.empty_like(x)
    for ours, theirs in ((0, 1), (1, 0)):
        noise = residuals(x[:, theirs::2]).reshape(-1, x.shape[2])
        sd = np.sqrt(np.einsum("rn,rn->n", noise, noise) / (len(noise) - len(x)))
        scaled = x[:, ours::2] / sd
        if shrinkage < 1:
            noise /= sd * (len(noise) - len(x)) ** 0.5
            values, vectors = np.linalg.eigh(noise @ noise.T)
            least, roots = shrinkage**0.5, np.sqrt(shrinkage + (1 - shrinkage) * values)
            mixing = vectors * ((shrinkage - 1) / (least * roots * (least + roots))) @ vectors.T
            mixed = scaled.reshape(-1, len(sd)) @ noise.T @ mixing @ noise
            scaled = scaled / least + mixed.reshape(scaled.shape)
        whitened[:, ours::2] = scaled
    return whitened
