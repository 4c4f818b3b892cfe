"""``by=`` of ``fit`` and ``summary``."""

import numpy as np
import pytest
import xarray as xr

from tests.noise import samples

pytestmark = pytest.mark.filterwarnings("ignore:.*results are NaN")


@pytest.fixture(scope="module")
def x():
    values = samples.assorted(np.random.default_rng(0), (36, 60)).T.reshape(3, 20, 2, 18)
    values[..., 0], values[..., 1] = np.nan, 7
    areas = "neuron", list("vvvuw" * 3 + "uuu")
    return xr.DataArray(values, {"area": areas}, ("stimulus", "trial", "time", "neuron"))


@pytest.mark.parametrize("at", ["preferred", "all"])
def test_fractions_are_those_of_each_group_without_its_padding(x, at):
    found, plain = x.noise.fit(at, n_draws=99, by="area"), x.noise.fit(at, n_draws=99)
    assert found["area"].values.tolist() == list("vuw")
    assert found[list(plain)].rename(area_of_neuron="area").equals(plain)
    for area, time in ("v", 0), ("u", 1):
        fits = plain.isel(time=time, neuron=slice(1, None)).groupby("area")[area]
        group = found.isel(time=time).sel(area=area)
        shares = [(fits["best"] == family).mean() for family in fits["family"].values]
        np.testing.assert_allclose(group["fraction"], shares)
        assert group["fraction_no_fit"] == pytest.approx(1 - sum(shares))
        assert group["fraction_dropout_like"] == pytest.approx(fits["dropout_like"].mean())
        assert group["n_fits"] == fits["best"].size


def test_medians_leave_out_nan(x):
    found, plain = x.noise.summary(by="area"), x.noise.summary()
    for name in ("reliability", "fano", "snr"):
        expected = plain[name].groupby("area").median().sel(area=found["area"])
        np.testing.assert_allclose(found[f"median_{name}"], expected.transpose("time", "area"))
    assert found["n_neurons"].values.tolist() == [[8, 6, 3]] * 2


def test_a_dim_can_give_the_groups(x):
    found = x.noise.summary(by="time")
    np.testing.assert_allclose(found["median_snr"], found["snr"].median("neuron"))


def test_several_keys_give_a_dim_each(x):
    x = x[..., 2:].assign_coords(
        area=("neuron", list("vu" * 8)), layer=("neuron", [4, 4, 2, 2] * 4)
    )
    found = x.noise.summary(by=("area", "layer"))
    expected = x[..., 3::4].noise.summary()["snr"].median("neuron")
    np.testing.assert_allclose(found["median_snr"].sel(area="u", layer=2), expected)
    assert found.attrs["by"] == "area, layer"


def test_an_unknown_group_is_explained(x):
    with pytest.raises(ValueError, match="layer"):
        x.noise.summary(by="layer")


def test_a_coordinate_gets_no_median(x):
    found = x.assign_coords(r2=("neuron", np.arange(18.0))).noise.summary(by="area")
    assert {name for name in found if name.startswith("median")} == {
        "median_reliability",
        "median_fano",
        "median_snr",
    }
