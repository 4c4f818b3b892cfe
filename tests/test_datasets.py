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
