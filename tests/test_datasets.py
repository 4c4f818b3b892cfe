import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests import oracles


@pytest.mark.parametrize("shape", [(30, 100), (100, 30), (30, 29)])
def test_power_law_has_the_stated_spectrum(shape):
    x, truth = ls.datasets.power_law(*shape, exponent=1.5, dtype=np.float64)
    eigenvalues = (
        np.linalg.svd(oracles.centred(x), compute_uv=False)[: truth.sizes["component"]] ** 2
    )
    np.testing.assert_allclose(
        eigenvalues / eigenvalues[0], np.arange(1, len(eigenvalues) + 1) ** -1.5
    )
    np.testing.assert_allclose(truth["pr"], oracles.measures(x, x)["pr"])
    np.testing.assert_allclose((x**2).mean(), 1)


@pytest.mark.parametrize("shape", [(50, 50_000), (50_000, 50)])
def test_the_truth_holds_across_chunks(shape):
    x, y, truth = ls.datasets.shared_dimensions(*shape, 70, n_shared=4, exponent=1, dtype=float)
    assert x.data.npartitions > 1
    oracles.assert_measures(x.sim.compare(y).compute(), dict(truth.data_vars))


def test_areas_and_layers_have_the_stated_table():
    recording, model, truth = ls.datasets.areas_and_layers(60, n_trials=2, dtype=float)
    found = recording.sim.compare(model, by="area", by_other="layer")
    xr.testing.assert_allclose(
        found[["ensd", "cka", "pr", "pr_other"]], truth.drop_vars("distance")
    )


def test_noise_is_seeded_and_has_the_stated_size():
    def make(seed):
        return ls.datasets.power_law(100, 200, n_trials=2, noise=0.5, seed=seed)[0]

    xr.testing.assert_identical(make(1), make(1))
    assert not make(1).equals(make(2))
    np.testing.assert_allclose(make(1).var("trial", ddof=1).mean(), 0.25, rtol=0.05)


def test_too_many_dimensions_are_refused():
    with pytest.raises(ValueError, match="at least 16 stimuli"):
        ls.datasets.shared_dimensions(12, 100)


@pytest.mark.parametrize("family", ["gaussian", "exponential", "poisson"])
def test_aligned_noise_is_raised_in_the_clip_variance_subspace(family):
    x, truth = ls.datasets.aligned_noise(300, 5, 4, 50, family=family)
    signal, raised = truth["signal"].compute(), truth["clip_variance_mask"].compute()
    within = signal.groupby("clip").std().sel(clip=signal["clip"])
    np.testing.assert_array_equal(raised, within > signal.std("stimulus"))
    noise = (x.compute() - signal) / (signal**0.5 if family == "poisson" else 1)
    np.testing.assert_allclose(noise.mean(), 0, atol=0.01)
    np.testing.assert_allclose([noise.where(at).std() for at in (raised, ~raised)], [1.2, 1], 0.02)


def test_aligned_noise_is_lazy_seeded_and_of_the_size_of_the_paper():
    x, _ = ls.datasets.aligned_noise()
    assert x.shape == (110, 98, 936)
    assert x.data.npartitions > 1
    corners = [ls.datasets.aligned_noise(seed=seed)[0][0, 0, :5].values for seed in (0, 0, 1)]
    assert corners[0].tolist() == corners[1].tolist() != corners[2].tolist()
    with pytest.raises(ValueError, match="must be positive"):
        ls.datasets.aligned_noise(n_clips=0)


def test_pcca_has_the_stated_ranks_and_sparsity():
    x, y, _ = ls.datasets.pcca(200, noise=0)
    assert [np.linalg.matrix_rank(each) for each in (x.values, y.values, np.hstack([x, y]))] == [
        15,
        20,
        30,
    ]
    np.testing.assert_allclose(
        (ls.datasets.pcca(2000, sparsity=0.8)[0] == 0).mean(), 0.8, atol=0.01
    )
