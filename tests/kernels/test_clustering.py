import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from labeledsim.kernels.noise.clustering import cluster, correlation_distances


@pytest.mark.parametrize("n_clusters", [1, 7, 59, 100])
@pytest.mark.parametrize("without", [-1, 0, 31])
def test_clusters_are_scipys(n_clusters, without):
    activity = np.random.default_rng(0).normal(size=(60, 12))
    labels = cluster(correlation_distances(activity), n_clusters, without)
    kept = np.arange(60) != without
    theirs = fcluster(linkage(activity[kept], "average", "correlation"), n_clusters, "maxclust")
    assert (labels[~kept] == -1).all()
    np.testing.assert_array_equal(pd.factorize(labels[kept])[0], pd.factorize(theirs)[0])


def test_correlations_use_the_trials_that_both_neurons_have():
    rng = np.random.default_rng(0)
    activity = rng.poisson(3, (300, 20)) + 1000.0
    activity[rng.random(activity.shape) < 0.3] = np.nan
    activity[0, :10] = activity[1, 10:] = np.nan
    expected = 1 - pd.DataFrame(activity.T).corr().fillna(0)
    np.testing.assert_allclose(correlation_distances(activity), expected, atol=1e-10)
