"""The paper's recipes in scikit-learn, SciPy and statsmodels."""

import warnings

import numpy as np
from scipy import stats
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import r2_score
from sklearn.mixture import GaussianMixture


def sklearn_mixture(sample, **options):
    """Return the log-likelihood, with 1% of the sample variance added to each component's."""
    with warnings.catch_warnings(action="ignore"):
        model = GaussianMixture(2, reg_covar=0.01 * sample.var(), random_state=0, **options)
        return model.fit(sample[:, None]).score(sample[:, None]) * len(sample)


def statsmodels_negative_binomial(sample):
    from statsmodels.discrete.discrete_model import NegativeBinomial

    with warnings.catch_warnings(action="ignore"):
        return NegativeBinomial(sample, np.ones(len(sample))).fit(disp=0)


def paper_logliks(sample, counts):
    """Fit each family in the plainest way, with no bootstrap."""
    shift = {"floc": 0 if sample.min() > 0 else sample.min() - 0.1 * sample.std()}
    logliks = [
        GaussianMixture(1).fit(sample[:, None]).score(sample[:, None]) * len(sample),
        sklearn_mixture(sample),
        stats.lognorm.logpdf(sample, *stats.lognorm.fit(sample, **shift)).sum(),
    ]
    if counts:
        logliks.append(stats.poisson.logpmf(sample, sample.mean()).sum())
        logliks.append(statsmodels_negative_binomial(sample).llf)
    return logliks


def cluster_activity(rows, neuron, n_clusters, pool=np.mean):
    """Return (row, cluster) for all neurons but one."""
    others = np.delete(rows, neuron, axis=1)
    clustering = AgglomerativeClustering(n_clusters, metric="precomputed", linkage="average")
    labels = clustering.fit_predict(1 - np.corrcoef(others.T))
    return np.stack([pool(others[:, labels == label], axis=1) for label in range(n_clusters)], 1)


def paper_coupling(responses, neuron, n_clusters):
    """Return one neuron's residuals (stimulus, later trial) and R²."""
    import statsmodels.api as sm

    n_stimuli, n_trials, n_neurons = responses.shape
    rows = responses.astype(float).reshape(-1, n_neurons)
    train = np.tile(np.arange(n_trials) < n_trials // 2, n_stimuli)
    x, y = sm.add_constant(cluster_activity(rows, neuron, n_clusters)), rows[:, neuron]
    predicted = sm.GLM(y[train], x[train], sm.families.Gaussian()).fit().predict(x[~train])
    return (y[~train] - predicted).reshape(n_stimuli, -1), r2_score(y[~train], predicted)


def alignments(values, clips):
    """Return (clip of the noise, clip of the signal), from whole neuron × neuron matrices."""
    folds, n = [values[:, at::3] for at in range(3)], values.shape[2]
    members = [np.flatnonzero(clips == clip) for clip in range(clips.max() + 1)]
    variance = np.average(
        [fold.var(axis=1, ddof=1) for fold in folds], 0, [fold.shape[1] - 1 for fold in folds]
    )
    along, usual = np.zeros((2, len(members), len(members)))
    apart = ~np.eye(n, dtype=bool)
    for turn, stimulus in np.ndindex(3, len(clips)):
        own = members[clips[stimulus]]
        scale = np.sqrt(variance[own].mean(axis=0) + 0.05 * variance.mean(axis=0))
        noise = np.cov((folds[turn][stimulus] / scale).T)
        means = [folds[(turn + at) % 3].mean(axis=1) / scale for at in (1, 2)]
        mean, uniform = (means[0] + means[1])[stimulus] / 2, 1 / scale
        common = np.column_stack([mean, uniform])

        patterns = np.outer(mean, mean), np.outer(mean, uniform), np.outer(uniform, uniform)
        patterns = np.array([each + each.T for each in patterns])
        shared = np.tensordot(np.linalg.lstsq(patterns[:, apart].T, noise[apart])[0], patterns, 1)
        private = np.diag(noise - shared)

        error = (means[0] - means[1])[stimulus] / 2
        error -= common @ np.linalg.lstsq(common, error)[0]
        spread = mean @ mean - (mean @ uniform) ** 2 / (uniform @ uniform)
        gram = common.T @ common
        gram[0, 0] -= min(error @ error * (n - 4) / (n - 2), 0.75 * spread)
        for clip, exemplars in enumerate(members):
            kept = np.delete(exemplars, list(own).index(stimulus) % len(exemplars))
            sides = []
            for side, sign in zip(means, (1, -1), strict=True):
                signal = side[kept] - side[kept].mean(axis=0)
                slopes = np.linalg.solve(gram, common.T @ signal.T)
                sides.append(signal - (common @ slopes).T - sign * np.outer(slopes[0], error))
            a, b = np.array(sides) / np.sqrt(len(kept) - 1)
            along[clips[stimulus], clip] += np.sum((noise - np.diag(private)) * (a.T @ b))
            usual[clips[stimulus], clip] += private.mean() * np.linalg.norm(a) * np.linalg.norm(b)
    return along / usual
