"""Inputs that give wrong numbers elsewhere."""

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests import oracles
from tests.harness import ROUTES, forced
from tests.oracles import assert_measures, measures, population


@pytest.fixture(params=ROUTES)
def _each_route(request):
    with forced(request.param):
        yield


on_each_route = pytest.mark.usefixtures("_each_route")


@on_each_route
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        *[("f4", scale, 0) for scale in (1e-30, 1e-12, 1e-6, 1e5, 1e12, 1e30)],
        *[("f8", scale, 0) for scale in (1e-60, 1e-12, 1e12, 1e60)],
        *[("f4", 1, 1e3), ("f4", 1, 1e6), ("f8", 1, 1e3), ("f2", 100, 0), (">f4", 1, 0)],
        *[("i4", 10, 2e9), ("i8", 10, 1e12)],
    ],
)
def test_units_and_offsets_change_nothing(dtype, scale, offset):
    x, y = ((population(seed=seed) * scale + offset).astype(dtype) for seed in (1, 2))
    assert_measures(x.sim.compare(y), measures(x, y), 1e-10 if dtype == "f8" else 1e-5)


@on_each_route
def test_groups_in_very_different_units():
    x = population(area=np.arange(20) % 2)
    scaled = (x * xr.where(x["area"], 1e-25, 1e20)).astype("f4")
    np.testing.assert_allclose(scaled.sim.ensd(x, by="area"), x.sim.ensd(x, by="area"), 1e-5)


@on_each_route
def test_an_ordinary_first_stimulus_hides_no_huge_response():
    x, y = population().astype("f4"), population(seed=1)
    x[1:] *= 1e25
    assert_measures(x.sim.compare(y), measures(x, y), 1e-5)


@pytest.mark.parametrize("scale", [1e-100, 1e100, 1e200])
def test_beyond_float64_is_an_error(scale):
    with pytest.raises(ValueError, match="Rescale"):
        (population() * scale).sim.cka(population())


@on_each_route
@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_small_integers_do_not_wrap(dtype):
    counts = np.random.default_rng(0).poisson(20 if dtype == "uint8" else 0.5, (64, 15, 300))
    x = ls.from_array(counts.astype(dtype), ("stimulus", "trial", "neuron"))
    np.testing.assert_allclose(x.sim.cka(x.astype(float)), 1, 1e-5)


@pytest.mark.slow
def test_twenty_million_float32_values_are_summed_exactly():
    ones = np.ones((20_000_000, 1), np.float32)
    with pytest.warns(RuntimeWarning, match="no variance"):
        assert np.isnan(ls.from_array(ones).sim.participation_ratio())
    sparse = ls.from_array((np.arange(len(ones)) % 10 == 0)[:, None] * np.float32(0.1))
    np.testing.assert_allclose(ls.from_array(ones).sim.cka(sparse, center=None), 0.1, 1e-5)


@pytest.mark.parametrize("size", [1, 8, 256])
@pytest.mark.parametrize("dim", ["stimulus", "neuron"])
def test_chunking_changes_nothing(size, dim):
    x, y = population(300, 20), population(300, 270)
    assert_measures(
        x.chunk({dim: size}).sim.compare(y.chunk({dim: size})).compute(), measures(x, y)
    )


@on_each_route
def test_constant_neurons_change_nothing_and_a_constant_area_is_nan_alone():
    x, y = population(area=["a"] * 20), population(seed=1)
    constant = xr.full_like(x[:, :10], 0.1).assign_coords(area=("neuron", ["a", "flat"] * 5))
    with pytest.warns(RuntimeWarning, match="1 of 2 results are NaN.*x has no variance, area=flat"):
        result = xr.concat([x, constant], "neuron").sim.compare(y, by="area")
    assert_measures(result.sel(area="a"), measures(x, y) | {"n_neurons": 25})
    assert result["status"].values.tolist() == ["ok", "x has no variance"]
    assert all(result[name][1].isnull() for name in ("ensd", "cka", "distance", "chance"))


@on_each_route
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("chunks", [{}, {"trial": 2}])
def test_a_ragged_mean_of_a_constant_is_constant(dtype, chunks):
    values = np.full((12, 7, 4), 0.1, dtype)
    values[np.arange(12)[:, None] % 7 < np.arange(7)] = np.nan
    x = ls.from_array(values, ("stimulus", "trial", "neuron"), stimulus=range(12)).chunk(chunks)
    assert population(12).sim.compare(x).compute()["status"] == "other has no variance"


def test_unrelated_wide_data_is_at_chance():
    x, y = map(ls.from_array, np.random.default_rng(0).normal(size=(2, 50, 5000)))
    result = x.sim.compare(y)
    np.testing.assert_allclose([result["cka"], result["chance"]], 0.99, atol=0.002)


def test_orthogonal_signals_give_zero():
    x, y = (xr.DataArray(signal, dims="stimulus") for signal in ([1, 1, -1, -1], [1, -1, 1, -1]))
    assert (x.sim.cka(y), x.sim.distance(y)) == (0, 1)


def test_either_side_may_be_the_wider():
    x, y = population(64, 5), population(64, 500)
    np.testing.assert_allclose([x.sim.ensd(y), y.sim.ensd(x)], measures(x, y)["ensd"], 1e-10)


@on_each_route
@pytest.mark.parametrize("padding", [0, 3])
def test_ragged_repeats_use_their_own_counts(padding):
    x, y = xr.concat([population(seed=seed) for seed in range(5)], "trial"), population(seed=9)
    x[2:, 0], x[3:, 1], x[1, 2, 7] = np.nan, np.nan, np.nan
    result = x.pad(trial=(0, padding), neuron=(padding, 0)).sim.compare(y)
    assert_measures(result, measures(oracles.matrix(x), y))


@pytest.mark.parametrize("chunks", [{}, {"trial": 1}])
def test_infinite_repeats_of_both_signs_are_not_padding(chunks):
    x = population().expand_dims(trial=2).copy()
    x[0, :, 3], x[1, :, 3] = np.inf, -np.inf
    with pytest.raises(ValueError, match="infinite at stimulus 0, neuron at position 3"):
        x.chunk(chunks).sim.participation_ratio().compute()


@pytest.mark.parametrize("dtype", ["f2", ">f4", ">f8", "longdouble"])
def test_trials_of_any_float_type_are_averaged(dtype):
    values = np.random.default_rng(0).poisson(5, (12, 3, 6)).astype(dtype)
    values[0, 1] = np.nan
    x = xr.DataArray(values, dims=("stimulus", "trial", "neuron"))
    y = x.astype(float).mean("trial")
    assert_measures(x.sim.compare(y**2), measures(y, y**2), 1e-5)
