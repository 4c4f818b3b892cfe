import numpy as np
import pandas as pd
import pytest
import xarray as xr

import labeledsim as ls

DIMS = ("stimulus", "trial", "neuron")


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.gamma(1, 2, (9, 1, 8)), (9, 7, 8)).astype(float)
    values[:, 2, :3] = 4
    values[..., 2:][rng.random((9, 7, 6)) < 0.15] = np.nan
    coords = {"stimulus": list("ihgfedcba"), "area": ("neuron", list("uvuvuvuv"))}
    return xr.DataArray(values, coords, DIMS)


def test_summary_follows_its_definitions(x):
    found = x.noise.summary()
    pairs = np.triu_indices(7, 1)
    reliability = [np.nanmean(pd.DataFrame(each).corr().values[pairs]) for each in x.T.values.mT]
    np.testing.assert_allclose(found["reliability"], reliability)
    mean, variance, n = x.mean("trial"), x.var("trial", ddof=1), x.count("trial")
    np.testing.assert_allclose(found["fano"], (variance / mean.where(mean > 0)).mean("stimulus"))
    noise = variance.weighted(n - 1).mean("stimulus")
    signal = mean.var("stimulus", ddof=1) - (noise / n).mean("stimulus")
    np.testing.assert_allclose(found["snr"], signal / noise)
    np.testing.assert_array_equal(found["preferred_stimulus"], mean.idxmax("stimulus"))


def test_snr_is_unbiased_and_poisson_rates_have_a_fano_factor_of_one():
    rng = np.random.default_rng(0)
    rates = xr.DataArray(rng.poisson(6, (50, 5, 400)) / 0.3, dims=DIMS)
    found = rates.noise.summary().mean(keep_attrs=False)
    assert found["snr"] == pytest.approx(0, abs=0.01)
    assert found["fano"] == pytest.approx(1, abs=0.02)
    assert (rates - 10).noise.summary()["fano"].isnull().all()


@pytest.mark.parametrize("decimals", [1, 2])
def test_the_last_digit_of_rounded_values_is_no_count(decimals):
    values = xr.DataArray(np.random.default_rng(0).gamma(4, size=(9, 20, 5)), dims=DIMS)
    with pytest.warns(RuntimeWarning, match="5 of 5 .* rounded values"):
        found = values.round(decimals).noise.summary()
    assert found["fano"].isnull().all()
    np.testing.assert_allclose(found["snr"], values.noise.summary()["snr"], atol=0.01)


def test_rates_from_stimuli_of_different_lengths_have_the_fano_factor_of_their_counts():
    counts = xr.DataArray(np.random.default_rng(0).poisson(2, (3, 40, 20)), dims=DIMS)
    rates = counts / xr.DataArray([0.25, 0.3, 0.5], dims="stimulus")
    np.testing.assert_allclose(rates.noise.summary()["fano"], counts.noise.summary()["fano"])


@pytest.mark.filterwarnings("ignore:.*rounded values")
def test_a_tie_goes_to_the_lowest_label_in_any_order_and_unit():
    x = xr.DataArray([[1, 5, 9], [4, 5, 6], [0, 1, 3]], {"stimulus": [7, 3, 1]}, DIMS[:2])
    for unit in np.geomspace(1e-6, 1e6, 12):
        for order in ([0, 1, 2], [2, 1, 0]):
            assert (x[order] * unit).astype("f4").noise.summary()["preferred_stimulus"] == 3


def test_what_is_undefined_is_explained(x):
    x[..., 0], x[..., 1] = np.nan, x[..., 5] * 0 + 0.1
    with pytest.warns(RuntimeWarning, match="2 of 8"):
        found = x.noise.summary()
    assert found["status"].values[:3].tolist() == ["no trials", "constant", "ok"]
    assert found["reliability"][:2].isnull().all()


def test_residuals_are_exact_for_a_constant_and_keep_their_labels(x):
    x = x.assign_coords(running=x.sum("neuron"))
    xr.testing.assert_allclose(x.noise.residuals(), x - x.mean("trial"))
    assert abs((x * 0 + 0.1).noise.residuals()).max() == 0


def test_residuals_give_the_noise_that_two_areas_share():
    x, y, truth = ls.datasets.shared_dimensions(60, 30, 40, n_shared=3, dtype=float)
    noise = xr.concat([x, y], "neuron").drop_vars("stimulus").rename(stimulus="trial")
    tuning = xr.DataArray(np.random.default_rng(0).normal(0, 9, (4, 70)), dims=DIMS[::2])
    recording = (tuning + noise).assign_coords(area=("neuron", ["a"] * 30 + ["b"] * 40))
    for dim in ("trial", ("stimulus", "trial")):
        shared = recording.noise.residuals().sim.ensd(dim=dim, by="area")
        np.testing.assert_allclose(shared.sel(area="a", area_other="b"), truth["ensd"])


@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_averaging_residuals_is_refused_even_after_selecting_and_saving(x, suffix, tmp_path):
    ls.save(x.noise.residuals(), tmp_path / f"r.{suffix}")
    residuals = ls.open(tmp_path / f"r.{suffix}").isel(neuron=[0, 1]).sel(stimulus=list("abc"))
    remedy = r"dim='trial' .* dim=\('stimulus', 'trial'\)"
    with pytest.raises(ValueError, match=f"x holds residuals.*{remedy}"):
        residuals.sim.participation_ratio()
    with pytest.raises(ValueError, match="other holds residuals"):
        x.sim.cka(residuals, join="inner")


def test_residuals_have_no_preferred_stimulus_of_their_own(x):
    residuals, preferred = x.noise.residuals(), x.noise.summary()["preferred_stimulus"]
    for method in ("fit", "summary", "coupling"):
        with pytest.raises(ValueError, match=r"[Rr]esiduals"):
            getattr(residuals.noise, method)()
    named = residuals.assign_coords(preferred_stimulus=preferred)[..., :2]
    assert named.noise.fit()["preferred_stimulus"].values.tolist() == preferred[:2].values.tolist()
