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
