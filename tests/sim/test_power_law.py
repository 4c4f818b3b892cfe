"""The signal's spectrum: ``power_law``, ``resolvable`` on noisy trials, and neurons' loadings."""

from itertools import permutations
from math import perm

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import labeledsim as ls
from tests import oracles
from tests.benchmarks import spectra
from tests.harness import Reads, forced


def recording(exponent=1.0, n_stimuli=60, n_neurons=24, kind="white", noise=1.0, seed=0):
    eigenvalues = spectra.power_law(exponent, n_neurons)
    x = spectra.recording(np.random.default_rng(seed), eigenvalues, n_stimuli, kind, noise)
    return x.assign_coords(stimulus=range(n_stimuli), area=("neuron", np.arange(n_neurons) % 2))


def many(method, recordings):
    """Analyse all in one call, through Dask, which does not warn of doubtful ones."""
    return getattr(xr.concat(recordings, "draw").chunk().sim, method)().compute()


def test_moments_are_means_over_cycles_of_distinct_stimuli():
    x, p = recording(n_stimuli=9, noise=0.1), 9
    a, b = oracles.halves(x)
    g, apart = a @ b.T, ~np.eye(p, dtype=bool)
    # What is left off the diagonal once an effect of each row and each column is fitted.
    effects = np.hstack([np.eye(p)[at] for at in np.nonzero(apart)])
    left = np.zeros((p, p))
    left[apart] = g[apart] - effects @ np.linalg.lstsq(effects, g[apart])[0]
    expected = [np.trace(g) / (p - 1)]
    for order in 2, 3, 4:
        cycles = np.array(list(permutations(range(p), order)))
        expected.append(left[cycles, np.roll(cycles, 1, 1)].prod(1).sum() / perm(p - 1, order))
    assert_allclose(x.chunk().sim.power_law()["moment"], expected, 1e-9)


def test_moments_are_free_of_shared_noise():
    draws = [recording(kind="like the signal", seed=seed) for seed in range(150)]
    moments = many("power_law", draws)["moment"]
    truth = [np.sum(spectra.power_law(1, 24) ** order) for order in (1, 2, 3, 4)]
    assert moments.notnull().all()
    assert (abs(moments.mean("draw") - truth) < 3 * moments.std("draw") / 150**0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize(("exponent", "kind"), [(0.7, "steep"), (1.5, "aligned"), (1, "Poisson")])
def test_the_interval_covers_and_true_power_laws_pass(exponent, kind):
    found = many("power_law", [recording(exponent, 150, 40, kind, seed=at) for at in range(80)])
    assert abs(found["exponent"].mean() - exponent) < 0.02
    assert ((found["low"] < exponent) & (exponent < found["high"])).mean() >= 0.9
    assert 0.8 < found["stderr"].mean() / found["exponent"].std() < 1.6
    assert (found["p_fit"] < 0.05).mean() <= 0.08


def test_a_broken_power_law_is_rejected():
    x = spectra.recording(np.random.default_rng(0), spectra.broken(100), 600, noise=1)
    assert x.sim.power_law()["p_fit"] < 0.001


def test_fitted_and_observed_eigenvalues():
    x = recording()
    found = x.sim.power_law()
    means = oracles.matrix(x)
    assert_allclose(found["observed"], np.linalg.eigvalsh(np.cov(means.T))[::-1])
    assert_allclose(found["fitted"].sum(), found["moment"].sel(order=1))
    assert_allclose(
        found["fitted"] / found["fitted"][0], np.arange(1, 25) ** -found["exponent"].item()
    )


@pytest.mark.parametrize("method", ["power_law", "resolvable"])
def test_order_units_chunks_and_padding_change_nothing(method):
    x, call = recording(kind="ragged"), getattr(ls.sim, method)
    names = (
        ["exponent", "stderr", "p_fit"] if method == "power_law" else ["exponent", "self_overlap"]
    )
    expected = call(x, by="area")[names]
    xr.testing.assert_allclose(call(x[..., 1::2])[names], expected.sel(area=1, drop=True))
    shuffled = x[np.random.default_rng(0).permutation(60)].T
    gappy = x.reindex(stimulus=range(-3, 60)).pad(trial=(0, 1))
    for each in shuffled, x * 1e30, (x + 100).astype("f4"), gappy:
        found = call(each, by="area", missing="drop_stimuli")[names]
        xr.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    for route in ("stimulus", "neuron")[: 1 + (method == "resolvable")]:
        with forced(route, batches=2):
            found = call(x.expand_dims(time=3).chunk(neuron=5, stimulus=25), by="area")[names]
        xr.testing.assert_allclose(found.isel(time=2).compute(), expected)


def test_constant_neurons_do_not_count():
    x = recording().drop_vars("area")
    found = x.pad(neuron=(0, 5), constant_values=0.1).sim.power_law()
    xr.testing.assert_allclose(found.dropna("component"), x.sim.power_law())


def test_groups_that_saw_different_stimuli():
    x = recording()
    found = x.where((x["area"] == 0) | (x["stimulus"] >= 20)).sim.power_law(
        by="area", missing="per_group"
    )
    xr.testing.assert_allclose(found.sel(area=1, drop=True), x[20:, :, 1::2].sim.power_law())


def test_one_pass():
    reads = Reads()
    result = reads.of(recording(), {"neuron": 6}).sim.power_law(by="area")
    assert reads.most == 0
    result.compute()
    assert reads.most == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x * 0, "no variance"),
        (lambda x: x[..., :2], "fewer than 3 neurons"),
        (lambda x: x.copy(data=np.random.default_rng(0).normal(size=x.shape)), "signal"),
        (lambda x: x.where(x["stimulus"] < 7), "fewer than 8 stimuli"),
    ],
)
def test_what_has_no_spectrum_says_why(change, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        found = change(recording(noise=0.01)).sim.power_law(missing="drop_stimuli")
    assert (
        found[["exponent", "low", "p_fit", "moment", "fitted"]].isnull().all().to_dataarray().all()
    )


def test_one_dimension_has_no_upper_limit():
    with pytest.warns(RuntimeWarning, match="one dimension may hold all"):
        assert recording(exponent=20.0).sim.power_law()["exponent"] > 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[:7].sim.power_law(), "at least 8 stimuli"),
        (lambda x: x.sim.power_law(center=None), "center='stimulus'"),
        (lambda x: x[:, 0].sim.gram().sim.power_law(), "not a Gram matrix"),
        (lambda x: x.noise.residuals().sim.power_law(dim=("stimulus", "trial")), "independent"),
        (lambda x: x.sim.gram().sim.spectrum(neurons=True), "not a Gram matrix"),
        (lambda x: x.sim.spectrum(neurons=True, by="area", missing="per_group"), "one group"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(recording())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["white", "few shared", "like the signal"])
def test_resolvable_on_noisy_trials(kind):
    rng = np.random.default_rng(0)
    draws = [spectra.sample(rng, 1.5, 100, 200, kind) for _ in range(40)]
    found = many("resolvable", [x for x, _ in draws[:6]]).drop_vars("status").mean("draw")
    actual = np.mean([spectra.self_overlaps(*draw, count=5) for draw in draws], axis=0)
    assert abs(found["exponent"] - 1.5) < 0.1
    assert abs(found["self_overlap"][:5] - actual).mean() < 0.08


@pytest.mark.parametrize("method", ["power_law", "resolvable"])
def test_the_number_of_trials_does_not_move_the_exponent_of_v4(data, method):
    x = xr.load_dataarray(data / "v4_images.nc")
    exponents = [getattr(x[:, :count].sim, method)()["exponent"] for count in (2, 3, 10)]
    assert np.ptp(exponents) < x.sim.power_law()["stderr"]


@pytest.mark.parametrize("shape", [(10, 30), (30, 10)])
def test_loadings_over_neurons_complete_the_singular_value_decomposition(shape):
    x = oracles.population(*shape, area=np.arange(shape[1]) % 2)
    x = x.assign_coords(neuron=100 + np.arange(shape[1]))
    found = x.chunk(4).sim.spectrum(10, neurons=True, by="area").sel(area=1).compute()
    assert found["neuron_loading"][::2].isnull().all()
    axes = found["neuron_loading"].dropna("neuron", how="all").dropna("component")
    assert_allclose(axes.values.T @ axes.values, np.eye(axes.sizes["component"]), atol=1e-9)
    rebuilt = xr.dot(found["loading"], found["eigenvalue"] ** 0.5, axes, dim="component")
    assert_allclose(rebuilt, oracles.centred(x.sel(neuron=axes["neuron"]).values), atol=1e-9)


def test_loadings_keep_the_dims_of_the_population():
    dims = "row", "stimulus", "layer", "column"
    x = xr.DataArray(np.random.default_rng(0).normal(size=(3, 20, 2, 4)), dims=dims)
    found = x.sim.spectrum(2, neurons=True, feature=("row", "column"), by="layer")
    alone = x.isel(layer=1).stack(neuron=("row", "column")).sim.spectrum(2, neurons=True)
    assert_allclose(found["neuron_loading"][1], alone["neuron_loading"].values.reshape(3, 4, 2))
