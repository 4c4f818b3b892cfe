"""The comparisons of dissimilarities, against their definitions."""

from typing import get_args

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from labeledsim.kernels.matrices.dissimilarities import Method, compare, dissimilarities, prepare
from tests.oracles import compare_rdms

METHODS = get_args(Method)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_a_batch_of_gram_matrices_gives_scipys_distances(metric):
    x = np.random.default_rng(0).normal(size=(2, 3, 7, 5))
    x -= x.mean(axis=-1, keepdims=True)
    name, scale = ("sqeuclidean", 5) if metric == "euclidean" else (metric, 1)
    expected = [[pdist(each, name) / scale for each in row] for row in x]
    np.testing.assert_allclose(dissimilarities(x @ x.mT, np.full((2, 3), 5), metric), expected)


@pytest.mark.parametrize("method", METHODS)
def test_each_of_a_batch_is_compared_with_each_model(method):
    rng = np.random.default_rng(1)
    batch, models = rng.normal(1, 1, size=(2, 2, 28)), rng.random((3, 28))
    batch[0, 1], models[0], models[1] = batch[0, 1].round(), models[0].round(), models[1].round(1)
    expected = [[[compare_rdms(a, b, method) for b in models] for a in row] for row in batch]
    found = compare(prepare(batch * 1e200, method), prepare(models * 1e-200, method), method)
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_what_is_undefined_spoils_only_its_own_results(method):
    batch = np.random.default_rng(2).random((3, 10))
    batch[0], batch[1, 3] = 0, np.nan
    prepared = prepare(batch, method)
    found = compare(prepared, prepared, method)
    assert list(prepared.status == "ok") == [False, False, True]
    assert np.isnan(found).sum() == 8
    assert found[2, 2] == pytest.approx(1)
